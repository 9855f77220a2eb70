"""Plain-text tables for logs and command output."""

import unicodedata
from collections.abc import Container, Sequence


def format_table(rows: Sequence[Sequence[str]], left_aligned: Container[int] = (0,)) -> str:
    """`left_aligned` has column indices; the other columns are right-aligned."""
    widths = [max(map(_get_display_width, column)) for column in zip(*rows, strict=True)]

    def pad_cell(index: int, cell: str) -> str:
        padding = " " * (widths[index] - _get_display_width(cell))
        return cell + padding if index in left_aligned else padding + cell

    return "\n".join("  ".join(pad_cell(index, cell) for index, cell in enumerate(row)).rstrip() for row in rows)


def _get_display_width(text: str) -> int:
    return sum(not unicodedata.combining(character) for character in text)
