"""Two attempts compared: their steps in rows, their answers, and the findings that only one of them has."""

import functools
from collections import Counter
from collections.abc import Sequence

from attrs import frozen

import hab
from hab.terminal import count
from hab_analysis.diff.items import Item, Items
from hab_analysis.diff.noise import Noise
from hab_analysis.diff.rows import Row, by_letter, compare_steps
from hab_analysis.diff.sides import Side
from hab_analysis.diff.steps import pair_steps
from hab_analysis.diff.texts import mark

#: The changed lines that a folded answer shows.
_MAX_ANSWER_CHANGES = 50


@frozen(kw_only=True)
class OwnFinding:
    """A finding that the other attempt lacks."""

    finding: hab.Finding
    #: Its position among the attempt's findings.
    at: int
    #: Whether it may be why the attempt lost: a miss, or any finding of a fail that has no miss.
    may_decide: bool
    #: The line, counted from 1, at which the other answer has an item that this one missed.
    other_line: int | None
    #: The position of the first row that differs about the item.
    row: int | None


class AttemptDiff:
    """Whatever has two elements has A's and then B's. Sentences take the `letters` that name them."""

    def __init__(self, a: Side, b: Side) -> None:
        self.sides = a, b
        self._items = Items([side.findings or () for side in self.sides])
        ignore = Noise([a.attempt, b.attempt]).spans
        prompts = a.prompt, b.prompt
        self.rows = [compare_steps(steps, prompts, self._items, ignore) for steps in pair_steps(a.threads, b.threads)]
        self.answers = mark(a.answer, b.answer, self._items, ignore=None, max_changes=_MAX_ANSWER_CHANGES)

    @property
    def items(self) -> Sequence[Item]:
        return self._items.all

    @functools.cached_property
    def parting(self) -> Row | None:
        """The first row that differs."""
        rows = self.rows if all(side.threads for side in self.sides) else ()
        return next((row for row in rows if row.state == "differs" and self._is_own(row)), None)

    def summary(self, letters: str = "AB") -> str:
        if lacks := [text for _, at in by_letter(letters) if (text := self.no_steps(at, letters))]:
            return " ".join(lacks)
        n_differing = sum(row.state == "differs" for row in self.rows)
        if self.parting:
            share = f"{n_differing:,} of {count(len(self.rows), 'row')} differ"
            return f"They diverge at {self.parting.place(letters)} · {share}"
        start = "Only replayed steps differ" if n_differing else "They took the same steps"
        a, b = (side.attempt for side in self.sides)
        if self._answers_are_read and self.sides[0].answer != self.sides[1].answer:
            return f"{start}, but their answers differ."
        is_same = (a.status, a.passed, a.reward) == (b.status, b.passed, b.reward)
        return f"{start}." if is_same else f"{start}, but their verdicts differ."

    def no_steps(self, at: int, letters: str = "AB") -> str | None:
        if self.sides[at].is_unreadable:
            return f"{letters[at]}'s steps cannot be read."
        return None if self.sides[at].threads else f"No steps of {letters[at]} were recorded."

    def answer_summary(self, letters: str = "AB") -> str:
        if not any(side.attempt.answer for side in self.sides):
            return "Neither left an answer file."
        if absent := [
            f"{letter}'s answer cannot be read." if self.sides[at].attempt.answer else f"{letter} left no answer."
            for letter, at in by_letter(letters)
            if self.sides[at].answer is None
        ]:
            return " ".join(absent)
        (a, b), answers = self.sides, self.answers
        if answers[0].lines == answers[1].lines:
            is_same = (a.answer, a.attempt.answer_sha256) == (b.answer, b.attempt.answer_sha256)
            return "The answers are the same." if is_same else "The answers read the same here, but their files differ."
        lines = [Counter(each.lines) for each in answers]
        own = [
            f"{count(n, 'line')} only in {letter}"
            for letter, at in by_letter(letters)
            if (n := (lines[at] - lines[1 - at]).total())
        ]
        if not own:
            return "The answers have the same lines, in another order."
        moved = [f"{count(n, 'line')} in another order"] if (n := len(answers[0].moved)) else []
        return f"The answers differ: {', '.join([*own, *moved])}."

    def own_findings(self, at: int) -> list[OwnFinding]:
        own, other = self.sides[at], self.sides[1 - at]
        shared = {(finding.kind, finding.item) for finding in other.findings or ()}
        extras_decide = own.attempt.passed is False and all(each.kind != "miss" for each in own.findings or ())
        mentions = self.answers[1 - at].mentions
        lines = {item: line + 1 for line in sorted(mentions, reverse=True) for *_, item in mentions[line]}
        return [
            OwnFinding(
                finding=finding,
                at=position,
                may_decide=finding.kind == "miss" or extras_decide,
                other_line=lines.get(self._items.number(finding.item)) if finding.kind == "miss" else None,
                row=self._first_rows.get(self._items.number(finding.item)),
            )
            for position, finding in enumerate(own.findings or ())
            if (finding.kind, finding.item) not in shared
        ]

    @property
    def differing_metrics(self) -> list[str]:
        """None if an attempt was not scored."""
        a, b = (side.metrics for side in self.sides)
        return [name for name in {**a, **b} if a and b and a.get(name, "") != b.get(name, "")]

    @functools.cached_property
    def _first_rows(self) -> dict[int, int]:
        """By item, the first row that marks it, or else the first that names it and differs in something else."""
        marking: dict[int, int] = {}
        naming: dict[int, int] = {}
        for at, row in reversed(list(enumerate(self.rows))):
            for text in (each.text for side in row.blocks for each in side if self._is_own(row)):
                marking |= dict.fromkeys(text.changed_items(), at)
                if row.state == "differs":
                    naming |= {item: at for line in text.mentions.values() for *_, item in line}
        return naming | marking

    def _is_own(self, row: Row) -> bool:
        """False for the steps that one attempt replayed from the other, where it was given the recorded results."""
        return not any(
            step.number < (lineage.first_own_step or 0)
            for step, own, other in zip(row.steps, self.sides, self.sides[::-1], strict=True)
            if step and (lineage := own.attempt.lineage) and lineage.parent_id == other.attempt.attempt_id
        )

    @property
    def _answers_are_read(self) -> bool:
        return all(side.answer is not None or not side.attempt.answer for side in self.sides)
