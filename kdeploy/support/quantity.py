"""Reads Kubernetes resource quantities, such as `250m`, `1.5Gi` and `1e9`."""

import re
from fractions import Fraction

MIB = 1 << 20

_QUANTITY = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?)([KMGTPE]i|[numkMGTPE])?")
_FACTORS = {
    **{letter: Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", start=-3)},
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", start=1)},
}


def parse_quantity(value: object) -> Fraction:
    """Return the amount in cores or bytes. Raises ValueError for anything that is not a quantity."""
    if not (match := _QUANTITY.fullmatch(str(value).strip())):
        raise ValueError(f"{value!r} is not a quantity such as 250m or 512Mi")
    return Fraction(match[1]) * _FACTORS.get(match[2], 1)
