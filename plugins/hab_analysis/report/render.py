"""One description of a result, printed for a terminal or as Markdown; and the forms that programs read."""

import csv
import io
import json
import re
import shutil
import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import click
from attrs import frozen

import hab
from hab.files.tables import inert
from hab.terminal import one_line

_GAP = "  "
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!@]|:(?=//)|(?<![^\W_])_|_(?![^\W_])")


@frozen
class Heading:
    """The title of a section."""

    text: str


@frozen
class Table:
    """Columns by their titles: `names` say what a row is, and `figures` are set to the right."""

    names: Mapping[str, Sequence[str]]
    figures: Mapping[str, Sequence[str]]
    title: str = ""


@frozen
class Notes:
    """A bulleted list."""

    lines: Sequence[str]


type Block = Heading | Table | Notes | str


def print_text(blocks: Iterable[Block]) -> None:
    width = max(40, shutil.get_terminal_size((100, 24)).columns)
    for number, block in enumerate(blocks):
        if number:
            click.echo()
        match block:
            case Heading(text):
                click.secho(one_line(text), bold=True, fg="cyan")
            case Table():
                _print_table(block, width)
            case Notes(lines):
                for line in lines:
                    click.echo(_wrap(f"- {line}", width, "  "))
            case str():
                click.echo(_wrap(block, width))


def print_markdown(blocks: Iterable[Block]) -> None:
    click.echo("\n\n".join(map(_markdown, blocks)))


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_csv(records: Iterable[hab.Json]) -> None:
    """One row a record. An object becomes one column a key, and an interval two columns."""
    rows = [dict(_flatten(record)) for record in records]
    text = io.StringIO()
    titles = list(dict.fromkeys(title for row in rows for title in row))
    cells: list[Sequence[object]] = [titles, *([row.get(title) for title in titles] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows([inert(cell) for cell in row] for row in cells if row)
    click.echo(text.getvalue(), nl=False)


def fit(table: Table, width: int) -> tuple[int, list[Table]]:
    """The lines that titles need, and the table in parts no wider than `width`, each under the same names."""
    for height in (1, 2):
        used = names = sum(_width(title, cells, height) for title, cells in table.names.items()) - len(_GAP)
        parts: list[dict[str, Sequence[str]]] = [{}]
        for title, cells in table.figures.items():
            if parts[-1] and used + _width(title, cells, height) > width:
                parts.append({})
                used = names
            parts[-1][title] = cells
            used += _width(title, cells, height)
        if len(parts) == 1:
            break
    return height, [Table(table.names, figures) for figures in parts]


def title_lines(title: str, height: int) -> list[str]:
    title = one_line(title)
    breaks = [found.end() for found in re.finditer("[ _]", title)]
    cut = min(breaks, key=lambda at: max(at, len(title) - at), default=0)
    return [title] if height == 1 else [title[:cut].rstrip(), title[cut:]]


def _print_table(table: Table, width: int) -> None:
    if table.title:
        click.secho(one_line(table.title), dim=True)
    height, parts = fit(table, width)
    names = [_column(title, cells, height, str.ljust) for title, cells in table.names.items()]
    for number, part in enumerate(parts):
        figures = [_column(title, cells, height, str.rjust) for title, cells in part.figures.items()]
        lines = [_GAP.join(row).rstrip() for row in zip(*names, *figures, strict=True)]
        header = [click.style(line, bold=True) for line in lines[:height] if line]
        click.echo("\n".join([""] * bool(number) + header + lines[height:]))


def _column(title: str, cells: Sequence[str], height: int, pad: Callable[[str, int], str]) -> list[str]:
    lines = [*title_lines(title, height), *map(one_line, cells)]
    size = max(map(len, lines))
    return [pad(line, size) for line in lines]


def _width(title: str, cells: Sequence[str], height: int) -> int:
    return len(_column(title, cells, height, str.ljust)[0]) + len(_GAP)


def _wrap(text: str, width: int, indent: str = "") -> str:
    return textwrap.fill(
        one_line(text), width, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )


def _markdown(block: Block) -> str:
    match block:
        case Heading(text):
            return f"## {_escape(text)}"
        case Notes(lines):
            return "\n".join(f"- {_escape(line)}" for line in lines)
        case Table(names, figures, title):
            columns = ([_escape(cell) for cell in (t, *cells)] for t, cells in (*names.items(), *figures.items()))
            header, *rows = zip(*columns, strict=True)
            rule = [":--"] * len(names) + ["--:"] * len(figures)
            grid = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
            return f"**{_escape(title)}**\n\n{grid}" if title else grid
        case str():
            return _escape(block)


def _escape(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def _flatten(record: hab.Json, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{name}.")
        elif (not prefix and name.endswith("_ci")) or name in ("pass_rate_bounds", "a.bounds", "b.bounds"):
            yield from zip((f"{name}_low", f"{name}_high"), value or (None, None), strict=True)
        else:
            yield name, " ".join(value) if isinstance(value, list | tuple) else value
