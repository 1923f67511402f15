"""Two steps compared, text by text."""

from collections.abc import Iterator, Sequence
from typing import Literal

from attrs import frozen

from hab.record.query import split
from hab_analysis.diff.items import Items
from hab_analysis.diff.sequences import aligned
from hab_analysis.diff.sides import Block, Step
from hab_analysis.diff.steps import StepPair
from hab_analysis.diff.texts import Ignore, Marked, mark

type State = Literal["differs", "prompted", "reworded", "drifted", "same"]

#: What a row is called if its steps did the same.
SAME = {
    "prompted": "the same, from different prompts",
    "reworded": "the same, worded differently",
    "drifted": "the same, but for times or ids",
    "same": "the same",
}
#: The changed lines that a folded text shows.
_MAX_CHANGES = 6


@frozen
class MarkedBlock:
    """`is_relabelled` if its counterpart has another title or other images, or only one of them failed."""

    block: Block
    text: Marked
    is_relabelled: bool
    #: The position of its counterpart among the other step's blocks.
    beside: int | None


@frozen
class Row:
    steps: StepPair
    blocks: Sequence[Sequence[MarkedBlock]]
    state: State

    def place(self, letters: str = "AB") -> str:
        return " and ".join(
            f"step {s.number} of {letter}" for letter, at in by_letter(letters) if (s := self.steps[at])
        )


def by_letter(letters: str) -> list[tuple[str, int]]:
    """Each side's letter and position, with A first."""
    return sorted(zip(letters, (0, 1), strict=True))


def compare_steps(steps: StepPair, prompts: Sequence[Sequence[Block]], items: Items, ignore: Ignore) -> Row:
    """`prompts` are what each attempt began with. They are compared even if the first steps are in different rows."""
    owned = [step.blocks if step else () for step in steps]
    blocks = [
        [*own, *prompt] if other and other.number == 1 and not any(block.role for block in own) else own
        for own, prompt, other in zip(owned, prompts, steps[::-1], strict=True)
    ]
    marked: tuple[dict[int, MarkedBlock], dict[int, MarkedBlock]] = ({}, {})
    states: set[State] = {"same"}
    for positions in _pair_blocks(*blocks):
        a, b = (None if at is None else side[at] for side, at in zip(blocks, positions, strict=True))
        texts = mark(a.text if a else "", b.text if b else "", items, ignore=ignore, max_changes=_MAX_CHANGES)
        is_relabelled = bool(a and b and (a.title, a.failed, a.images) != (b.title, b.failed, b.images))
        for n, (at, block, text) in enumerate(zip(positions, (a, b), texts, strict=True)):
            if at is not None and block:
                beside = positions[1 - n] if positions[1 - n] in range(len(owned[1 - n])) else None
                marked[n][at] = MarkedBlock(block, text, is_relabelled, beside)
                if is_relabelled or text.changed or not (a and b):
                    states.add(_weight(block, steps))
        if texts[0].lines != texts[1].lines:
            states.add("drifted")
    order: Sequence[State] = ("differs", "prompted", "reworded", "drifted", "same")
    state = min(states, key=order.index) if all(steps) else "differs"
    return Row(steps, [[side[at] for at in range(len(own))] for side, own in zip(marked, owned, strict=True)], state)


def _weight(block: Block, steps: StepPair) -> State:
    """What a change in this block makes of its row."""
    if block.role:
        # Two variants often have different prompts, which is not where their attempts diverge.
        is_given = block.role == "system" or any(step and step.number == 1 for step in steps)
        return "prompted" if is_given else "differs"
    is_aside = block.kind == "reasoning" or (block.kind == "message" and all(map(_has_calls, steps)))
    return "reworded" if is_aside else "differs"


def _has_calls(step: Step | None) -> bool:
    return bool(step and any(block.kind == "call" and not block.role for block in step.blocks))


def _pair_blocks(a: Sequence[Block], b: Sequence[Block]) -> Iterator[tuple[int | None, int | None]]:
    """Blocks pair within their kind, and an output goes with its call."""
    one, other = _units(a), _units(b)
    for kind in one | other:
        for left, right in aligned(one.get(kind, ()), other.get(kind, ()), lambda unit: unit[0]):
            own, others = (unit[1] if unit else [] for unit in (left, right))
            for n in range(max(len(own), len(others))):
                yield own[n] if n < len(own) else None, others[n] if n < len(others) else None


def _units(blocks: Sequence[Block]) -> dict[tuple[str, str], list[tuple[str, list[int]]]]:
    """By kind, each block's text with its position and, for a call, the positions of its outputs."""
    units: list[list[int]] = []
    for at, block in enumerate(blocks):
        if units and block.kind == "output" and not block.role and blocks[units[-1][0]].kind == "call":
            units[-1].append(at)
        else:
            units.append([at])
    # The role of an earlier result names its step, whose number may differ.
    kinds = split(units, lambda unit: (blocks[unit[0]].role.partition(" ")[0], blocks[unit[0]].kind))
    return {kind: [(blocks[unit[0]].text, unit) for unit in part] for kind, part in kinds.items()}
