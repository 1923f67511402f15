"""The layout of a fix's result, in `hab report` and the viewer."""

from collections.abc import Iterator

from hab_analysis.report.render import Block, TextTable, Title
from hab_analysis.results.rescues import Rescue


def rescue_blocks(found: Rescue) -> Iterator[Block]:
    yield Title("Does the fix rescue the fails?")
    yield from found.lines()
    if fails := found.fails:
        yield TextTable(
            {"task": [fail.task_id for fail in fails], "fail": [fail.attempt_id[:8] for fail in fails]},
            {
                "from step": [str(fail.step) for fail in fails],
                "passed with the fix": [f"{fail.fixed} of {fail.pairs}" for fail in fails],
                "passed unchanged": [f"{fail.unchanged} of {fail.pairs}" for fail in fails],
            },
        )
