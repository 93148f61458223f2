"""The deprecated pair of flags that losses still accept in place of ``reduction``."""

from rushlight.dispatch.warning import warn


def choose(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """``reduction``, unless either flag is given. A flag that is left out counts as true."""
    if size_average is None and reduce is None:
        return reduction
    if reduce is not None and not reduce:
        meant = "none"
    else:
        meant = "mean" if size_average is None or size_average else "sum"
    warn(f"size_average and reduce are deprecated; pass reduction={meant!r}")
    return meant
