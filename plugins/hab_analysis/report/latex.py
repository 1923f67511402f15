"""A result as LaTeX tables, which need no package."""

import re
from collections.abc import Iterable, Iterator, Sequence

import click

from hab.terminal import one_line
from hab_analysis.report.render import Block, Heading, Notes, Table, fit, title_lines

#: The characters of small type that fit across an article's page.
_WIDTH = 92
_COMMANDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater"}
_COMMANDS |= {"|": "textbar", "`": "textasciigrave", "\u2020": "dag", "\u2021": "ddag", "\u00a7": "S"}
_ESCAPES = str.maketrans(
    {mark: f"\\{command}{{}}" for mark, command in _COMMANDS.items()}
    | {mark: f"\\{mark}" for mark in "#$%&_{}"}
    # At the start of a row, these would be read as arguments of the line break before it.
    | {mark: f"{{{mark}}}" for mark in "[*"}
)


def print_latex(blocks: Iterable[Block]) -> None:
    """A float for each table. A section's sentences and notes go in the caption of its first."""
    sections: list[list[Block]] = [[]]
    for block in blocks:
        if isinstance(block, Heading):
            sections.append([])
        sections[-1].append(block)
    opening = sections.pop(0) if sections[1:] else []
    click.echo("\n\n".join(text for section in sections for text in _section([*section, *opening])))


def _section(blocks: Sequence[Block]) -> Iterator[str]:
    heading = "".join(block.text for block in blocks if isinstance(block, Heading))
    texts = (block.lines if isinstance(block, Notes) else [block] if isinstance(block, str) else () for block in blocks)
    remarks = [line for lines in texts for line in lines]
    tables = [block for block in blocks if isinstance(block, Table)]
    if not tables:
        yield _escape(" ".join([heading, *remarks]))
    for number, table in enumerate(tables):
        title = f"{': '.join(filter(None, (heading, table.title)))}."
        height, parts = fit(table, _WIDTH)
        caption = _escape(" ".join([title, *(() if number else remarks)]))
        body = "\n\\par\\medskip\n".join(_tabular(part, height) for part in parts)
        opening = f"\\begin{{table}}[htbp]\n\\centering\\footnotesize\n\\caption{{{caption}}}"
        yield "\n".join([opening, r"\smallskip\setlength{\tabcolsep}{3pt}", body, r"\end{table}"])


def _tabular(table: Table, height: int) -> str:
    columns = ([*title_lines(title, height), *cells] for title, cells in (*table.names.items(), *table.figures.items()))
    rows = [
        " & ".join(_escape(cell.strip()) for cell in row) + r" \\" for row in zip(*columns, strict=True) if any(row)
    ]
    n_rows = len(next(iter(table.names.values())))
    begin = f"\\begin{{tabular}}{{{'l' * len(table.names)}{'r' * len(table.figures)}}}"
    return "\n".join([begin, r"\hline", *rows[:-n_rows], r"\hline", *rows[-n_rows:], r"\hline", r"\end{tabular}"])


def _escape(text: str) -> str:
    """Hyphens are kept from joining into a dash."""
    return re.sub("-(?=-)", "-{}", one_line(text).translate(_ESCAPES))
