"""Terminal output that escapes control characters in text from a model, a record or a user."""

import functools
import logging
import math
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from hab.redaction import redact

__all__ = ["count", "dollars", "listed", "one_line", "print_table", "printable", "progress", "say"]

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PLAIN_INTERVAL_SEC = 5
_MAX_LISTED = 3


def printable(text: str) -> str:
    """`text` with its control characters escaped, so that it cannot control a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """`printable` text with no line break or tab."""
    return printable(text).replace("\n", " ").replace("\t", " ")


def warn(text: str) -> None:
    """Warn through the logger `hab`, which writes to standard error by default. For code that has no terminal."""
    logging.getLogger("hab").warning(printable(redact(text)))


#: For a warning that every attempt would repeat.
warn_once = functools.cache(warn)


def listed(names: Sequence[str]) -> str:
    """The first few names, such as "a, b, c, ..."."""
    return ", ".join([*names[:_MAX_LISTED], *(["..."] if len(names) > _MAX_LISTED else [])])


def count(number: int, noun: str) -> str:
    """Such as "1 task" or "1,100 tasks"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def dollars(amount: float | None) -> str:
    """Such as "$1,234.50". Below ten cents it has two significant digits. None is "unknown"."""
    if amount is None:
        return "unknown"
    decimals = 1 - math.floor(math.log10(amount)) if 0 < amount < 0.1 else 2
    return f"${amount:,.{decimals}f}"


def say(text: str) -> None:
    """Print a line of progress or warning on standard error."""
    print(printable(redact(text)), file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a result on standard output. In a pipe, no cell is wrapped or cut."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False)
    for title in header:
        table.add_column(Text(printable(title)), overflow="fold")
    for row in rows:
        table.add_row(*(Text("-" if cell is None else printable(str(cell))) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 10_000)
    with console.capture() as captured:
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()))


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the progress: a bar on a terminal, and otherwise an occasional line."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape(printable(label)), total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    done, printed_at = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, printed_at
        done += amount
        if time.monotonic() - printed_at >= _PLAIN_INTERVAL_SEC:
            printed_at = time.monotonic()
            say(f"{label}: {done}/{total}")

    yield advance
