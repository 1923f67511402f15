"""How a topic's judgments become a task. Every draw is seeded, so every machine builds the same task."""

import hashlib
import math
import re
from collections.abc import Collection, Iterable, Mapping
from random import Random

SEED = 20260825
MIN_GOLD = 3
MAX_GOLD = 10
POOL_SIZE = 500
ELIGIBLE = 2
GRADE_NAMES = {0: "not_relevant", 1: "excluded", 2: "eligible"}

type Grades = Mapping[str, int]


def eligible(grades: Grades) -> list[str]:
    return sorted(trial for trial, grade in grades.items() if grade == ELIGIBLE)


def draw_gold(topic: str, candidates: Collection[str]) -> tuple[str, ...]:
    return tuple(sorted(_at_most(MAX_GOLD, candidates, seed=f"{SEED}:gold:{topic}")))


def draw_distractors(topic: str, grades: Grades, n_gold: int) -> list[str]:
    """The draw for less gold is a superset of the draw for more."""
    number = as_number(topic)
    seed = SEED + number if isinstance(number, int) else f"{SEED}:pool:{topic}"
    return sorted(_at_most(POOL_SIZE - n_gold, [t for t, grade in grades.items() if grade != ELIGIBLE], seed=seed))


def draw_audit_sample(edition: int | str, topic: str, grades: Grades, size: int) -> list[str]:
    return sorted(_at_most(size, eligible(grades), seed=f"{SEED}:{edition}:{topic}"))


def _at_most(size: int, trials: Collection[str], *, seed: int | str) -> list[str]:
    ascending = sorted(trials)
    return Random(seed).sample(ascending, max(size, 0)) if len(ascending) > size else ascending


def lines(trials: Iterable[str]) -> bytes:
    return "".join(f"{trial}\n" for trial in sorted(trials)).encode()


def digest(trials: Iterable[str]) -> str:
    return hashlib.sha256(lines(trials)).hexdigest()


def chance(n_gold: int, n_pool: int, cutoff: int, *, n_rejected: int = 0) -> float:
    """The probability that a shuffle of the pool has all the gold above the cutoff, and `n_rejected` others below."""
    top = min(cutoff, n_pool)
    ways = math.comb(top, n_gold) * math.comb(n_pool - top, n_rejected)
    return ways / (math.comb(n_pool, n_gold) * math.comb(n_pool - n_gold, n_rejected))


def as_number(topic: str) -> int | str:
    """A topic's id as a number, if it is written as a plain integer. `007` stays text, so that it differs from `7`."""
    return int(topic) if re.fullmatch(r"0|[1-9][0-9]{0,14}", topic) else topic


def topic_order(topic: str) -> tuple[bool, int | str]:
    number = as_number(topic)
    return isinstance(number, str), number


def task_name(edition: int | str, topic: str) -> str:
    """`edition` is the source's year, or its name if it has none."""
    infix = "" if edition == 2021 else f"{file_safe(str(edition))}_"
    return f"clinical_trial_matching_{infix}task_{file_safe(topic)}"


def file_safe(text: str) -> str:
    safe = re.sub(r"[^A-Za-z0-9_-]+", "-", text)[:48]
    # The hash distinguishes ids that differ only in the replaced characters.
    return safe if safe == text else f"{safe.strip('-')}-{hashlib.sha256(text.encode()).hexdigest()[:6]}".lstrip("-")
