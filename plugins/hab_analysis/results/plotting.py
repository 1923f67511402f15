"""Colours, scales and measures of effort, for the SVG plot and the viewer's plots."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

from attrs import frozen

import hab
from hab.record.query import Entry, split
from hab.terminal import dollars
from hab_analysis.results import formatting
from hab_analysis.results.summary import Group


@frozen
class Colour:
    """An agent's colour on a light and on a dark background."""

    light: str
    dark: str


#: The Okabe-Ito palette, which is safe for colour-blind readers, with lighter tints for a dark page.
_PALETTE = (
    *(Colour("#0072b2", "#5aa9e6"), Colour("#d55e00", "#f08a4b"), Colour("#009e73", "#3cc9a0")),
    *(Colour("#cc79a7", "#e09cc2"), Colour("#e69f00", "#f2c14e"), Colour("#56b4e9", "#b3e0fa")),
    *(Colour("#000000", "#ffffff"), Colour("#999999", "#8a8a8a")),
)


def agent_colours(unfiltered: Iterable[Entry], others: Iterable[Entry] = ()) -> dict[hab.Variant, Colour]:
    """Colours in the order of the agents' first attempts, which no rank, filter or later attempt changes."""
    ledgers = split(unfiltered, lambda entry: entry.run.path).values()
    in_order = itertools.chain(heapq.merge(*ledgers, key=lambda entry: entry.attempt.finished_at), others)
    return dict(zip(dict.fromkeys(entry.agent for entry in in_order), itertools.cycle(_PALETTE), strict=False))


@frozen
class Scale:
    """An axis from its first tick to its last."""

    ticks: Sequence[float]
    format: Callable[[float], str]
    is_log: bool = False

    def place(self, value: float) -> float:
        """From 0 to 1."""
        low, at, high = (math.log(each) if self.is_log else each for each in (self.ticks[0], value, self.ticks[-1]))
        return (at - low) / (high - low)

    @property
    def labels(self) -> list[str]:
        """The ticks' texts. Ticks are evenly spaced along the axis."""
        return list(map(self.format, self.ticks))


RATE_SCALE = Scale([number / 4 for number in range(5)], lambda value: f"{value:.0%}")


def score_scale(groups: Sequence[Group], *, is_rate: bool) -> Scale:
    if is_rate:
        return RATE_SCALE
    ends = [0, 1, *(end for group in groups for end in (group.mean_reward or 0, *(group.mean_reward_ci or ())))]
    return Scale([min(ends) + (max(ends) - min(ends)) * share for share in RATE_SCALE.ticks], lambda end: f"{end:.3g}")


@frozen
class Effort:
    """A measure of a group's effort per scored attempt. It is None if it is unknown."""

    of: Callable[[Group], float | None]
    format: Callable[[float], str]

    def scale(self, values: Sequence[float]) -> Scale:
        """Round ticks: powers of ten if the values differ widely, and otherwise even steps from zero."""
        least, most = min(values), max(values) or 1
        if least > 0 and most / least > 30:
            powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
            return Scale([10.0**power for power in powers], self.format, is_log=True)
        unit = 10.0 ** math.floor(math.log10(most / 4))
        step = unit * next(factor for factor in (1, 2, 5, 10, 20) if 4 * factor * unit >= most)
        return Scale([step * number for number in range(math.floor(most / step) + 2)], self.format)


def _per_attempt(group: Group, total: float | None) -> float | None:
    return None if total is None else total / group.n_scored


EFFORTS = {
    "cost": Effort(lambda g: _per_attempt(g, g.figures["cost_usd"]), dollars),
    "tokens": Effort(
        lambda g: _per_attempt(g, g.figures["input_tokens"] + g.figures["output_tokens"]), formatting.tokens
    ),
    "time": Effort(lambda g: g.figures["mean_time_sec"], formatting.duration),
}
