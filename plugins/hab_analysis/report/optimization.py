"""The layout of a search for a better prompt, in `hab optimize` and `hab report`."""

from collections.abc import Iterator

from hab.record.optimization import Optimization
from hab_analysis.report.render import Block, Notes, TextTable, Title
from hab_analysis.results.optimization import describe


def optimization_blocks(found: Optimization) -> Iterator[Block]:
    described = describe(found)
    yield Title(described.title)
    yield TextTable(described.columns, {})
    yield Notes(described.notes)
    yield described.conclusion
