"""A back end from outside kernelqd: C++ on a pretended device with memory of its own.

It takes every path that a GPU takes but for the few calls into torch.cuda, so those paths are tested without one.
"""

from kernelqd.evaluators.backends.cpp import Cpp
from kernelqd.evaluators.devices import Mirror


class Mirrored(Cpp):
    def device(self, role):
        return Mirror("cpu", cache=1 << 20)
