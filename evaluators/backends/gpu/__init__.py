"""The GPU back ends. Only `devices.Cuda` and the runtime's launch need a device; all else here runs without one.

backends      the Triton and CUDA back ends
launches      watching and rehearsing the launches of `cuda()` and of Triton
interpreter   Triton's interpreter, mended where it is known to be wrong
disguise      CPU tensors that say they are on a GPU
code          what compiled code says of a kernel, and whether it can launch
nsight        Nsight Compute's metrics
"""
