"""What the terminal prints, as JSON that printed.js lays out."""

from collections.abc import Iterable

import hab
from hab_analysis.report.render import Block, Notes, TextTable, Title


def sections(blocks: Iterable[Block]) -> list[hab.Json]:
    """Each title, with the blocks that follow it."""
    found: list[tuple[str, list[hab.Json]]] = []
    for block in blocks:
        if isinstance(block, Title) or not found:
            found.append((block.text if isinstance(block, Title) else "", []))
        match block:
            case TextTable():
                found[-1][1].append({"table": table(block)})
            case Notes(lines):
                found[-1][1].append({"notes": lines})
            case str():
                found[-1][1].append({"text": block})
    return [{"title": title, "parts": parts} for title, parts in found]


def table(block: TextTable) -> hab.Json:
    return {
        "title": block.title,
        "head": [*block.names, *block.figures],
        "nNames": len(block.names),
        "rows": list(zip(*block.names.values(), *block.figures.values(), strict=True)),
    }
