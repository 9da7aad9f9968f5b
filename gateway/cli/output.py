"""What commands print."""

from collections.abc import Mapping, Sequence
from typing import Any

import click

from gateway.logs import printable
from gateway.protocol.jsonrpc import encode_indented


def fact(label: str, value: str, *, err: bool = False) -> None:
    click.echo(f"{label:<13} {printable(value)}", err=err)


def listing(rows: Sequence[Mapping[str, Any]], columns: Sequence[str], *, as_json: bool, empty: str) -> None:
    """All of each row as JSON, or the chosen columns as a table."""
    if as_json:
        click.echo(encode_indented(rows))
        return
    if not rows:
        click.echo(empty, err=True)
        return
    lines = [[column.upper() for column in columns]]
    lines += [[printable("-" if row[c] is None else str(row[c])) for c in columns] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    for line in lines:
        click.echo("  ".join(map(str.ljust, line, widths)).rstrip())
