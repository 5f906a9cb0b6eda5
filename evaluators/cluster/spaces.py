"""Search spaces that were read as their kernels were built, so that the loop need not wait for one."""

from ..results import SearchSpace

KEPT = 256


class Spaces:
    """One thread may add while another takes."""

    def __init__(self) -> None:
        self._by_source: dict[str, SearchSpace] = {}

    def add(self, source: str, space: SearchSpace) -> None:
        self._by_source[source] = space
        for oldest in list(self._by_source)[:-KEPT]:
            self._by_source.pop(oldest, None)

    def take(self, source: str) -> SearchSpace | None:
        return self._by_source.pop(source, None)
