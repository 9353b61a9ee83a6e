"""Array sizes are rounded up to a few values, so that similar problems share one compiled program."""


def padded_size(size: int, smallest: int, growth: int = 2) -> int:
    """The first of `smallest`, `smallest * growth`, ... that holds `size`."""
    while smallest < size:
        smallest *= growth
    return smallest


def snug_size(size: int, step: int) -> int:
    """A multiple of `step` that holds `size`, in four sizes a doubling. For padding that costs work."""
    step = max(step, padded_size(size, step) // 8)
    return max(-(-size // step), 1) * step
