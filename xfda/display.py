"""One description, shown as text or as HTML. Users' names are always escaped."""

from __future__ import annotations

from dataclasses import dataclass, field
from html import escape

import pandas as pd

MOST_ROWS = 14
# Colours are inherited or translucent, so that any notebook theme shows through.
_CELL = "padding:1px 14px 1px 0;text-align:{};background:none;border:none"
_RULE = ";border-bottom:1px solid rgba(128,128,128,.5)"


@dataclass(frozen=True, repr=False)
class Summary:
    """A title, some facts, tables and notes."""

    title: str
    facts: dict[str, str]
    tables: list[pd.DataFrame] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        width = max(map(len, self.facts), default=0)
        lines = [self.title, *(f"  {name:<{width}}  {value}" for name, value in self.facts.items())]
        for table in self.tables:
            rows, left = _cells(table)
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            lines.append("")
            for row in rows:
                cells = (c.ljust(w) if flush else c.rjust(w) for c, w, flush in zip(row, widths, left, strict=True))
                lines.append(("  " + "  ".join(cells)).rstrip())
        return "\n".join(lines + [""] * bool(self.notes) + self.notes)

    def _repr_html_(self) -> str:
        def table(rows: list[list[str]], left: list[bool], header: bool) -> str:
            body = ""
            for place, row in enumerate(rows):
                tag, extra = ("th", _RULE) if header and not place else ("td", "")
                styles = (_CELL.format("left" if flush else "right") + extra for flush in left)
                cells = (
                    f"<{tag} style='{style}'>{escape(cell)}</{tag}>" for cell, style in zip(row, styles, strict=True)
                )
                body += f"<tr style='background:none'>{''.join(cells)}</tr>"
            return f"<table style='border-collapse:collapse;color:inherit;margin:6px 0;width:auto'>{body}</table>"

        parts = [
            f"<b>{escape(self.title)}</b>",
            table([list(fact) for fact in self.facts.items()], [True, True], False),
        ]
        parts += [table(*_cells(frame), True) for frame in self.tables]
        parts += [f"<div style='opacity:.75'>{escape(note)}</div>" for note in self.notes]
        return f"<div class='tex2jax_ignore mathjax_ignore'>{''.join(parts)}</div>"


def _cells(table: pd.DataFrame) -> tuple[list[list[str]], list[bool]]:
    """Header and rows as text, and which columns are set flush left."""
    flat = table.reset_index()
    rows = [[str(name) for name in flat.columns]] + [[number(cell) for cell in row] for row in flat.to_numpy(object)]
    return rows, [place == 0 or dtype.kind not in "fiu" for place, dtype in enumerate(flat.dtypes)]


def number(value: object) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:,.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return f"{value:,}" if isinstance(value, int) and not isinstance(value, bool) else str(value)


def shortened(table: pd.DataFrame, what: str, most: int = MOST_ROWS) -> tuple[pd.DataFrame, list[str]]:
    """The first rows, and a note if there are more."""
    return table.head(most), [f"... and {len(table) - most} more {what}"] * (len(table) > most)
