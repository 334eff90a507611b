"""The one error of the benchmark."""


class BenchmarkError(Exception):
    """A side could not be started, or did its work wrongly, so there is no figure to report."""


def expect(what, found, wanted):
    if found != wanted:
        raise BenchmarkError(f"{what}: expected {wanted!r}, found {found!r}")
