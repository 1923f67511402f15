"""The flags that commands which make attempts have in common."""

import math
from typing import Any

import click


class _Positive(click.FloatRange):
    """A finite number above zero."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        number = super().convert(value, param, ctx)
        return number if math.isfinite(number) else self.fail(f"{value} is not a finite number.", param, ctx)


COUNT = click.IntRange(min=1)
AMOUNT = _Positive(min=0, min_open=True)

concurrency = click.option("--concurrency", type=COUNT, metavar="N", help="Attempts at once. Default: up to 4.")
retries = click.option(
    "--retries", type=click.IntRange(min=0), metavar="N", help="New tries after a passing fault. Default: 2."
)
max_cost = click.option("--max-cost", type=AMOUNT, metavar="USD", help="Stop when the whole run has cost this much.")
dry_run = click.option("--dry-run", is_flag=True, help="Show the plan and stop.")
trust = click.option(
    "--trust", is_flag=True, help="Let a run from elsewhere use the keys, code and files that it names."
)
yes = click.option("--yes", "-y", is_flag=True, help="Start a large paid run without asking.")
