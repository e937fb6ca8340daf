"""Finding a variable by the name that a user typed."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from difflib import get_close_matches

from xfda.errors import DataError


def find(name: Hashable, among: Iterable[Hashable], what: str = "variable") -> str:
    """The one entry that `name` means, whatever its letter case and surrounding blanks."""
    names = [str(entry) for entry in among]
    if str(name) in names:
        return str(name)
    plain = str(name).strip().casefold()
    alike = [entry for entry in names if entry.strip().casefold() == plain]
    if len(alike) == 1:
        return alike[0]
    folded = {entry.casefold(): entry for entry in names}
    near = alike or [folded[match] for match in get_close_matches(plain, folded, n=2)]
    hint = f"Did you mean {' or '.join(map(repr, near))}?" if near else f"Choose from {listing(names)}."
    raise DataError(f"There is no {what} {name!r}. {hint}")


def has(name: str, among: Iterable[Hashable]) -> bool:
    return any(str(entry).strip().casefold() == name.strip().casefold() for entry in among)


def listing(names: Iterable[object], most: int = 8) -> str:
    shown = [repr(name.item() if hasattr(name, "item") else name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if len(shown) > most else "") or "none"


def several(names: str | Iterable[str] | None) -> list[str]:
    """None, one name or many, as a list."""
    return [] if names is None else [names] if isinstance(names, str) else list(names)


def unused(name: str, taken: Iterable[Hashable]) -> str:
    taken = set(taken)
    while name in taken:
        name += "_"
    return name
