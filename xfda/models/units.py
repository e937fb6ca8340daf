"""Units of results, spelt as UDUNITS spells them."""

from __future__ import annotations

import re
from fractions import Fraction


def product(*factors: tuple[str | None, float]) -> str | None:
    """Units raised to powers and multiplied; None if any that matters is unknown."""
    powers: dict[str | None, float] = {}
    for unit, power in factors:
        if power and unit is None:
            return None
        powers[unit] = powers.get(unit, 0) + power
    spelt = [_power(unit, power) for unit, power in powers.items() if power and unit and unit != "1"]
    return " ".join(spelt) or "1"


def _power(unit: str, power: float) -> str:
    if power == 1:
        return unit
    base = unit if re.fullmatch(r"[^\W\d]+", unit) else f"({unit})"
    return f"{base}^{int(power)}" if power % 1 == 0 else f"{base}^({Fraction(power)})"


def described(long_name: str, *factors: tuple[str | None, float]) -> dict[str, str]:
    """The attributes of a result."""
    units = product(*factors)
    return {"long_name": long_name} | ({"units": units} if units else {})
