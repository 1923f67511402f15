"""Reading the manual, so that tests run its examples as printed."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def examples(page, heading, language):
    """The code blocks in one language under a `##` heading of a page, including its subsections."""
    _, section = (DOCS / page).read_text().split(f"\n## {heading}\n")
    return re.findall(rf"```{language}\n(.*?)```", section.partition("\n## ")[0], re.DOTALL)
