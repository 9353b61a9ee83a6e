"""Array sizes are rounded up to a few values, so that similar problems share one compiled program."""


def padded_size(size: int, smallest: int, growth: int = 2) -> int:
    """The first of `smallest`, `smallest * growth`, ... that holds `size`."""
    while smallest < size:
        smallest *= growth
    return smallest
