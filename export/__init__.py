"""An elite as a package that installs and runs without kernelqd."""

from .package import check_target, write_package

__all__ = ["check_target", "write_package"]
