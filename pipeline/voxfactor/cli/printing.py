"""Tables and JSON on standard output. User-supplied text is never interpreted as markup."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any

_MAX_WRAPPED_ROWS = 200  # Rich takes 0.3 ms to lay out a row, which is minutes for a large gallery.
_SEPARATOR = "   "


def print_json(value: Any) -> None:
    """Print `value` as indented JSON, with paths as strings."""
    print(json.dumps(value, indent=2, default=str, ensure_ascii=False))


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, title: str = "", left_aligned: Sequence[int] = (0,)
) -> None:
    """Print a table. Columns are right-aligned, except those whose indices are in `left_aligned`."""
    from rich import box
    from rich.cells import cell_len
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        table.add_column(name, justify="left" if index in left_aligned else "right", overflow="fold")
    text_rows = [list(map(str, row)) for row in rows]
    console = Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else 1000)
    if title:
        console.print(f"\n{title}", style="bold")
    if len(text_rows) <= _MAX_WRAPPED_ROWS:
        for row in text_rows:
            table.add_row(*row)
        console.print(table)
        return
    widths = [max(map(cell_len, column)) for column in zip(header, *text_rows, strict=True)]
    for column, width in zip(table.columns, widths, strict=True):
        column.min_width = width
    console.print(table)
    justifiers = [str.ljust if index in left_aligned else str.rjust for index in range(len(header))]
    for row in text_rows:
        cells = zip(justifiers, row, widths, strict=True)
        print(*(justify(cell, width + len(cell) - cell_len(cell)) for justify, cell, width in cells), sep=_SEPARATOR)


def print_skipped_code(descriptions: Sequence[str]) -> None:
    """List the custom models and shell commands that were not executed."""
    print("Skipped, since code is executed only with --allow-code:", *descriptions, sep="\n  ", end="\n\n")
