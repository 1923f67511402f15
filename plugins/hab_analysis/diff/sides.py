"""An attempt as it is compared. It is read from what the page gets, so a diff knows no text that the page lacks."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from attrs import frozen

import hab
from hab.files import load_json


@frozen(kw_only=True)
class Block:
    """One text of a step. `role` is set if it is part of the step's input, and `title` if it is a call."""

    kind: str
    text: str
    role: str = ""
    title: str = ""
    failed: bool = False
    images: tuple[str, ...] = ()


@frozen(eq=False)
class Step:
    """`blocks` are its new input, its reply and its results. The last step also has any messages after it."""

    number: int
    blocks: Sequence[Block]
    #: What tells its conversation from the others, if it is the first step of one of several.
    name: str

    @property
    def opening(self) -> str:
        return "\n".join(block.text for block in self.blocks if block.role)

    @property
    def intent(self) -> str:
        """Its calls, or else what it said."""
        calls, said = ([b.text for b in self.blocks if b.kind == kind and not b.role] for kind in ("call", "message"))
        return "; ".join(calls or said)


@frozen(kw_only=True)
class Side:
    attempt: hab.Attempt
    threads: Sequence[Sequence[Step]]
    is_unreadable: bool
    answer: str | None
    #: None if they are unknown.
    findings: Sequence[hab.Finding] | None
    metrics: Mapping[str, str]

    @property
    def prompt(self) -> list[Block]:
        """Its first input, unless that is only the first of many separate calls."""
        has_one = len(self.threads) == 1 or any(len(thread) > 1 for thread in self.threads[:1])
        return [block for block in self.threads[0][0].blocks if block.role] if has_one else []


def read_side(attempt: hab.Attempt, detail: hab.Json) -> Side:
    """`detail` is that of viewer/attempt_data.py. pair.js lists a step's blocks in the same order."""
    events = detail["events"]
    last = max((step["number"] for thread in detail["threads"] for step in thread["steps"]), default=0)

    def inputs(indexes: Iterable[int]) -> Iterator[Block]:
        return (_block(block, events[at]["role"]) for at in indexes for block in events[at]["blocks"])

    def step(data: hab.Json, thread: hab.Json) -> Step:
        own = [
            _block(events[each["event"]]["blocks"][0] | each if "event" in each else each) for each in data["blocks"]
        ]
        after = detail["unanswered"] if data["number"] == last else ()
        name = thread["label"] if len(detail["threads"]) > 1 and data is thread["steps"][0] else ""
        return Step(data["number"], [*inputs(data["added"]), *own, *inputs(after)], name)

    findings = [load_json(each | {"context": {}}, hab.Finding) for each in detail["findings"]]
    return Side(
        attempt=attempt,
        threads=[[step(each, thread) for each in thread["steps"]] for thread in detail["threads"]],
        is_unreadable=detail["isUnreadable"],
        answer=detail["answer"],
        findings=findings if detail["hasFindings"] else None,
        metrics=dict(detail["metrics"]),
    )


def _block(data: hab.Json, role: str = "") -> Block:
    return Block(
        kind=data["kind"],
        text=data["text"],
        role=role,
        title=data.get("title", ""),
        failed=data.get("failed", False),
        images=tuple(data.get("images", ())),
    )
