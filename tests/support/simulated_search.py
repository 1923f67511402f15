"""The search for an error step against simulated rollouts, with no model and no sandbox."""

from random import Random
from statistics import fmean

from attrs import frozen

from hab_branch.search import DEFAULT_PROBE, Count, Search

#: How a fail's first guess is drawn, from its error step.
GUESSES = {
    "mixed": lambda random, slip, n_steps: random.choice([None, slip, random.randint(1, n_steps)]),
    "none": lambda *_: None,
    "right": lambda _, slip, n_steps: slip,
    "one step off": lambda random, slip, n_steps: random.choice([s for s in (slip - 1, slip + 1) if 1 <= s <= n_steps]),
    "elsewhere": lambda random, slip, n_steps: random.choice([s for s in range(1, n_steps + 1) if s != slip]),
}


@frozen
class Figures:
    """Shares of all the fails, and the mean number of rollouts."""

    right: float
    wrong: float
    covered: float
    rollouts: float


def search(n_steps, rate_from, random, guess=None, probe=DEFAULT_PROBE):
    """The ended search."""
    counts = {}
    while step := (state := Search(n_steps, counts, guess, probe)).next_step():
        passes = sum(random.random() < rate_from(step) for _ in range(probe))
        counts[step] = Count(state.count(step).passes + passes, state.count(step).rollouts + probe)
    return state


def simulate(n_steps, n_fails, seed, guesses="mixed", rates=(0.3, 0.8), search=search):
    """Rollouts pass at a rate within `rates` before the error step, and at 0, 0.1 or 0.3 times that after it."""
    outcomes = []
    for number in range(n_fails):
        random = Random(f"{seed} {n_steps} {number}")
        slip, rate = random.randint(1, n_steps), random.uniform(*rates)
        rate_if = {True: rate, False: rate * random.choice([0, 0.1, 0.3])}
        guess = GUESSES[guesses](random, slip, n_steps)
        state = search(n_steps, lambda step, r=rate_if, s=slip: r[step <= s], random, guess)
        first, last = state.interval()
        is_right, n_rollouts = state.best == slip, sum(each.rollouts for each in state.counts.values())
        decided = state.is_decided
        outcomes.append((decided and is_right, decided and not is_right, first <= slip <= last, n_rollouts))
    return Figures(*map(fmean, zip(*outcomes, strict=True)))
