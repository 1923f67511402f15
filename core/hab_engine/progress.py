"""Where a run stands: which slots are scored, and the counts that progress and the summary show."""

from collections import Counter, defaultdict

from attrs import define

import hab
from hab.endings import Handling
from hab.record.variants import VariantKey
from hab_engine.plan import Plan, Slot


@define
class Counts:
    """Totals for a set of attempts."""

    scored: int = 0
    passed: int = 0
    failed: int = 0
    errors: int = 0
    incomplete: int = 0
    rewarded: int = 0
    reward: float = 0.0
    usage: hab.Usage = hab.Usage()


class Progress:
    """The counts of a whole run and of each of its agents."""

    def __init__(self, plan: Plan) -> None:
        self.follow(plan)
        self.running = 0
        self.scored: set[Slot] = set()
        #: Slots with no verdict that are never run again.
        self.closed: set[Slot] = set()
        #: Attempts whose agent finished and whose judge did not.
        self.awaiting_judge: dict[Slot, hab.Attempt] = {}
        self.total = Counts()
        self.by_agent: defaultdict[VariantKey, Counts] = defaultdict(Counts)
        self.error_kinds: Counter[str] = Counter()

    def follow(self, plan: Plan) -> None:
        self._plan = plan
        self.n_slots = sum(1 for _ in plan.slots())

    def add(self, attempt: hab.Attempt) -> None:
        slot = Slot.of(attempt)
        if attempt.status == "scored":
            self.scored.add(slot)
            self.closed.discard(slot)
            self.awaiting_judge.pop(slot, None)
        elif attempt.status == "error" and attempt.error:
            self.error_kinds[attempt.error.kind] += 1
            self.awaiting_judge.pop(slot, None)
            if attempt.closes_slot:
                self.closed.add(slot)
            elif attempt.error.handling is Handling.REGRADED:
                self.awaiting_judge[slot] = attempt
        for counts in (self.total, self.by_agent[slot.agent]):
            counts.scored += attempt.status == "scored"
            counts.errors += attempt.status == "error"
            counts.incomplete += bool(attempt.metadata.get("incomplete"))
            counts.passed += attempt.passed is True
            counts.failed += attempt.passed is False
            counts.rewarded += attempt.reward is not None
            counts.reward += attempt.reward or 0.0
            counts.usage += attempt.usage + attempt.judge_usage

    @property
    def n_done(self) -> int:
        return self.total.scored + len(self.closed)

    def still_wanted(self) -> int:
        """The fewest attempts that could finish the run."""
        plan, total = self._plan, self.total
        if plan.sampling == "fixed":
            return self.n_slots - self.n_done
        return max(plan.until_failures - total.failed, 0) + max(plan.until_passes - total.passed, 0)
