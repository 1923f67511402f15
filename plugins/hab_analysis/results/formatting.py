"""Formatting numbers and Markdown tables. A missing number is shown as `-`."""

from collections.abc import Callable, Iterable, Sequence


def whole(number: int | None) -> str:
    return "-" if number is None else f"{number:,}"


def tenths(value: float | None) -> str:
    return "-" if value is None else f"{value:.1f}"


def percent(share: float | None) -> str:
    if share is None:
        return "-"
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}"


def decimal(value: float | None) -> str:
    return "-" if value is None else f"{value:.3f}" if abs(value) < 100 else f"{value:,.0f}"


def points(difference: float) -> str:
    return f"{100 * difference:+z.1f}"


def signed(difference: float) -> str:
    return f"{difference:+z.3f}"


def p_value(chance: float) -> str:
    return "p < 0.001" if chance < 0.001 else f"p = {chance:.3f}"


def interval(ends: tuple[float, float] | None, format: Callable[[float], str]) -> str:
    return f"{format(ends[0])} to {format(ends[1])}" if ends else "-"


def tokens(number: float) -> str:
    for size, unit in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if number >= size:
            return f"{number / size:.1f}{unit}"
    return f"{number:.0f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    return f"{seconds:.1f}s" if seconds < 60 else f"{seconds / 60:.1f}m" if seconds < 3600 else f"{seconds / 3600:.1f}h"


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]], alignments: Sequence[str] = ()) -> str:
    """The cells must be escaped already. An alignment is `:--` for left or `--:` for right."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, alignments or ["---"] * len(header), *rows))
