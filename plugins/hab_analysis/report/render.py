"""Output formats. Blocks of text and tables print as terminal text, Markdown or LaTeX; records as JSON or CSV."""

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
from hab_analysis.results.formatting import markdown_table

_GAP = "  "
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#!@]|:(?=//)|(?<![^\W_])_|_(?![^\W_])")
#: How many characters of small type fit across a page of the `article` class.
_LATEX_WIDTH = 92
_LATEX_COMMANDS = {
    "\\": "textbackslash",
    "~": "textasciitilde",
    "^": "textasciicircum",
    "<": "textless",
    ">": "textgreater",
}
_LATEX_COMMANDS |= {"|": "textbar", "`": "textasciigrave", "\u2020": "dag", "\u2021": "ddag", "\u00a7": "S"}
_LATEX_ESCAPES = str.maketrans(
    {mark: f"\\{command}{{}}" for mark, command in _LATEX_COMMANDS.items()}
    | {mark: f"\\{mark}" for mark in "#$%&_{}"}
    # At the start of a row, these would be read as arguments of the line break before it.
    | {mark: f"{{{mark}}}" for mark in "[*"}
)


@frozen
class Title:
    """The title of a section."""

    text: str


@frozen
class TextTable:
    """Columns of text by title. `names` identify a row and are left-aligned. `figures` are right-aligned."""

    names: Mapping[str, Sequence[str]]
    figures: Mapping[str, Sequence[str]]
    title: str = ""


@frozen
class Notes:
    """A bulleted list."""

    lines: Sequence[str]


type Block = Title | TextTable | Notes | str


def print_text(blocks: Iterable[Block]) -> None:
    width = max(40, shutil.get_terminal_size((100, 24)).columns)
    for number, block in enumerate(blocks):
        if number:
            click.echo()
        match block:
            case Title(text):
                click.secho(one_line(text), bold=True, fg="cyan")
            case TextTable():
                _print_table(block, width)
            case Notes(lines):
                for line in lines:
                    click.echo(_wrap(f"- {line}", width, "  "))
            case str():
                click.echo(_wrap(block, width))


def print_markdown(blocks: Iterable[Block]) -> None:
    click.echo("\n\n".join(map(_markdown, blocks)))


def print_latex(blocks: Iterable[Block]) -> None:
    """One float per table, needing no package. A section's sentences and notes go in its first table's caption."""
    sections: list[list[Block]] = [[]]
    for block in blocks:
        if isinstance(block, Title):
            sections.append([])
        sections[-1].append(block)
    opening = sections.pop(0) if sections[1:] else []
    click.echo("\n\n".join(text for section in sections for text in _latex_section([*section, *opening])))


def print_json(value: object) -> None:
    click.echo(json.dumps(value, indent=2))


def print_csv(records: Iterable[hab.Json]) -> None:
    """One row per record. An object becomes one column per key, and an interval two columns."""
    rows = [dict(_flatten(record)) for record in records]
    text = io.StringIO()
    titles = list(dict.fromkeys(title for row in rows for title in row))
    cells: list[Sequence[object]] = [titles, *([row.get(title) for title in titles] for row in rows)]
    csv.writer(text, lineterminator="\n").writerows([inert(cell) for cell in row] for row in cells if row)
    click.echo(text.getvalue(), nl=False)


def _fit(table: TextTable, width: int) -> tuple[int, list[TextTable]]:
    """The header's height in lines, and the table split into parts no wider than `width`. Each part has the names."""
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
    return height, [TextTable(table.names, figures) for figures in parts]


def _title_lines(title: str, height: int) -> list[str]:
    title = one_line(title)
    breaks = [found.end() for found in re.finditer("[ _]", title)]
    cut = min(breaks, key=lambda at: max(at, len(title) - at), default=0)
    return [title] if height == 1 else [title[:cut].rstrip(), title[cut:]]


def _print_table(table: TextTable, width: int) -> None:
    if table.title:
        click.secho(one_line(table.title), dim=True)
    height, parts = _fit(table, width)
    names = [_column(title, cells, height, str.ljust) for title, cells in table.names.items()]
    for number, part in enumerate(parts):
        figures = [_column(title, cells, height, str.rjust) for title, cells in part.figures.items()]
        lines = [_GAP.join(row).rstrip() for row in zip(*names, *figures, strict=True)]
        header = [click.style(line, bold=True) for line in lines[:height] if line]
        click.echo("\n".join([""] * bool(number) + header + lines[height:]))


def _column(title: str, cells: Sequence[str], height: int, pad: Callable[[str, int], str]) -> list[str]:
    lines = [*_title_lines(title, height), *map(one_line, cells)]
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
        case Title(text):
            return f"## {_escape_markdown(text)}"
        case Notes(lines):
            return "\n".join(f"- {_escape_markdown(line)}" for line in lines)
        case TextTable(names, figures, title):
            columns = (map(_escape_markdown, (head, *cells)) for head, cells in (*names.items(), *figures.items()))
            header, *rows = zip(*columns, strict=True)
            grid = markdown_table(header, rows, [":--"] * len(names) + ["--:"] * len(figures))
            return f"**{_escape_markdown(title)}**\n\n{grid}" if title else grid
        case str():
            return _escape_markdown(block)


def _escape_markdown(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", one_line(text))


def _latex_section(blocks: Sequence[Block]) -> Iterator[str]:
    heading = "".join(block.text for block in blocks if isinstance(block, Title))
    texts = (block.lines if isinstance(block, Notes) else [block] if isinstance(block, str) else () for block in blocks)
    remarks = [line for lines in texts for line in lines]
    tables = [block for block in blocks if isinstance(block, TextTable)]
    if not tables:
        yield _escape_latex(" ".join([heading, *remarks]))
    for number, table in enumerate(tables):
        title = f"{': '.join(filter(None, (heading, table.title)))}."
        height, parts = _fit(table, _LATEX_WIDTH)
        caption = _escape_latex(" ".join([title, *(() if number else remarks)]))
        body = "\n\\par\\medskip\n".join(_tabular(part, height) for part in parts)
        opening = f"\\begin{{table}}[htbp]\n\\centering\\footnotesize\n\\caption{{{caption}}}"
        yield "\n".join([opening, r"\smallskip\setlength{\tabcolsep}{3pt}", body, r"\end{table}"])


def _tabular(table: TextTable, height: int) -> str:
    columns = (
        [*_title_lines(title, height), *cells] for title, cells in (*table.names.items(), *table.figures.items())
    )
    rows = [
        " & ".join(_escape_latex(cell.strip()) for cell in row) + r" \\"
        for row in zip(*columns, strict=True)
        if any(row)
    ]
    n_rows = len(next(iter(table.names.values())))
    begin = f"\\begin{{tabular}}{{{'l' * len(table.names)}{'r' * len(table.figures)}}}"
    return "\n".join([begin, r"\hline", *rows[:-n_rows], r"\hline", *rows[-n_rows:], r"\hline", r"\end{tabular}"])


def _escape_latex(text: str) -> str:
    """Also separates consecutive hyphens, which LaTeX would join into a dash."""
    return re.sub("-(?=-)", "-{}", one_line(text).translate(_LATEX_ESCAPES))


def _flatten(record: hab.Json, prefix: str = "") -> Iterator[tuple[str, object]]:
    for key, value in record.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            yield from _flatten(value, f"{name}.")
        elif (not prefix and name.endswith("_ci")) or name in ("pass_rate_bounds", "a.bounds", "b.bounds"):
            yield from zip((f"{name}_low", f"{name}_high"), value or (None, None), strict=True)
        else:
            yield name, " ".join(value) if isinstance(value, list | tuple) else value
