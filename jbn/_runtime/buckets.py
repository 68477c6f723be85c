"""Rounding up the sizes that code is compiled for, so that many calls share a few programs."""


def bucket(size: int, *, least: int = 1, slack: int = 0) -> int:
    """The size to compile for. It has three significant bits, or five from 4,096 up, where waste costs more.

    `slack` is how many items of padding take no time worth saving. Up to that size, the buckets are powers of two.

    >>> bucket(100), bucket(100, slack=1000), bucket(3, least=16)
    (112, 128, 16)
    """
    fine = max(size.bit_length() - (3 if size < 2**12 else 5), 0)
    unit = 1 << max(fine, min((size - 1).bit_length(), slack.bit_length() - 1))
    return max(-(-size // unit) * unit, least)
