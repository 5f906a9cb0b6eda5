"""The CUDA back end: NVRTC builds a kernel, and CuPy launches it."""
