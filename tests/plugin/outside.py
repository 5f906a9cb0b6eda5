"""A back end from outside kernelqd, found through its entry point."""

from kernelqd.evaluators.backends.cpp.backend import CppBackend


class OutsideBackend(CppBackend):
    def hardware(self):
        return "other hardware"
