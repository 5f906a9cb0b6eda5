"""The C++ back end: kernels for the CPU that kernelqd runs on."""
