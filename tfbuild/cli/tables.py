"""Lays out a table as lines of plain text."""

import io
from collections.abc import Sequence

_UNLIMITED_WIDTH = 1 << 30  # so that no cell is cut or wrapped, whatever the terminal's width


def table_lines(rows: Sequence[Sequence[str]], text_columns: int) -> list[str]:
    """Aligns the first `text_columns` columns to the left, and the others to the right. Cells must be printable."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table.grid(padding=(0, 2))
    for position in range(len(rows[0])):
        table.add_column(justify="left" if position < text_columns else "right", no_wrap=True)
    for row in rows:
        table.add_row(*map(Text, row))  # rich would read a str as markup
    console = Console(file=io.StringIO(), width=_UNLIMITED_WIDTH)
    return ["".join(segment.text for segment in line).rstrip() for line in console.render_lines(table, pad=False)]
