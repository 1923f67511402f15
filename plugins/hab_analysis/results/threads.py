"""A trajectory's conversations as a tree of threads, and the text of its steps, for `hab show` and the viewer.

Any change to the history starts a new conversation, so an agent that masks old results has one for every step. A thread
joins each conversation to the conversation that it continues.
"""

import json
from collections.abc import Iterator, Sequence

from attrs import frozen

import hab
from hab.record.query import split
from hab.terminal import count
from hab_analysis.results.call_names import brief, brief_reply, names


@frozen(kw_only=True)
class Thread:
    """A chain of consecutive steps. `parent` is the step of another thread that it branches from."""

    steps: Sequence[hab.Step]
    parent: int | None
    depth: int
    #: What tells its first input from the other threads'.
    label: str
    system: str

    @property
    def number(self) -> int:
        """The number of its first conversation."""
        return self.steps[0].conversation.number

    @property
    def span(self) -> str:
        first, last = self.steps[0].number, self.steps[-1].number
        return f"step {first}" if first == last else f"{len(self.steps)} steps, {first} to {last}"

    @property
    def reply(self) -> str:
        """Its last reply in brief."""
        reply = self.steps[-1].reply
        return brief_reply(reply.text) or brief(
            "; ".join(f"{call.name} {call_text(call)}" for call in reply.tool_calls)
        )


def threads(trajectory: hab.Trajectory) -> list[Thread]:
    """Each thread, followed by the threads that branch from it."""
    steps = {step.number: step for step in trajectory.numbered_steps}
    follows = {number: step.previous.number if step.previous else None for number, step in steps.items()}
    children = split(steps, follows.__getitem__)
    sizes = dict.fromkeys(steps, 1)
    for number in reversed(steps):
        if parent := follows[number]:
            sizes[parent] += sizes[number]

    def successor(number: int) -> int | None:
        """The thread's next step: the next in the conversation, or else the child with the largest descendants."""
        after = children.get(number, [])
        same_conversation = [each for each in after if steps[each].conversation is steps[number].conversation]
        largest = max((sizes[each] for each in after), default=0)
        best = same_conversation or [each for each in after if sizes[each] == largest]
        return best[0] if len(best) == 1 else None

    chains: list[tuple[list[int], int]] = []
    pending = [(first, 0) for first in reversed(children.get(None, []))]
    while pending:
        first, depth = pending.pop()
        chain = [first]
        while following := successor(chain[-1]):
            chain.append(following)
        chains.append((chain, depth))
        branches = {each for number in chain for each in children.get(number, [])}.difference(chain)
        pending += [(each, depth + 1) for each in sorted(branches, reverse=True)]
    openings = [steps[chain[0]] for chain, _ in chains]
    return [
        Thread(
            steps=[steps[n] for n in chain], parent=follows[chain[0]], depth=depth, label=label, system=_system(first)
        )
        for (chain, depth), first, label in zip(chains, openings, _labels(openings), strict=True)
    ]


def answered(step: hab.Step) -> Sequence[hab.Event]:
    """The end of what the step was shown: all that follows the last reply."""
    shown = step.shown
    return shown[max((at + 1 for at, event in enumerate(shown) if isinstance(event, hab.Reply)), default=0) :]


def rewrite_note(step: hab.Step) -> str:
    removed = count(step.n_removed, "earlier item")
    return f"The history was rewritten before this step: {removed} changed or dropped." if step.n_removed else ""


def n_without_result(step: hab.Step) -> int:
    """The number of tool calls that have no result. A result with no call id answers every call."""
    call_ids = {result.call_id for result in step.results}
    return 0 if "" in call_ids else sum(call.id not in call_ids for call in step.reply.tool_calls)


def result_note(step: hab.Step, attempt: hab.Attempt) -> str:
    """A warning if the step's results are missing or never reached the model."""
    if not (n_missing := n_without_result(step)):
        return "The harness reported this output, but the model was never sent it." if step.is_unsent else ""
    which = f" of {count(n_missing, 'call')}" if step.results else ""
    ending = attempt.error.kind if attempt.error else attempt.stop_reason
    is_cut = step.is_last and ending not in (None, hab.Ending.COMPLETED, hab.Ending.JUDGE)
    why = f" The attempt was cut off: {str(ending).replace('_', ' ')}." if is_cut else ""
    return f"No result{which} reached the model.{why}"


def in_order(turn: hab.Turn) -> Iterator[tuple[hab.ToolCall | None, Sequence[hab.ToolResult]]]:
    """Each call with its results, and last any results that name no call."""
    results = split(turn.results, lambda result: result.call_id)
    yield from ((call, results.pop(call.id, ())) for call in turn.reply.tool_calls)
    yield from ((None, others) for others in results.values())


def call_title(call: hab.ToolCall) -> str:
    """The tool's name, and the name of a single argument, which `call_text` leaves out."""
    return f"{call.name}({next(iter(call.arguments))})" if len(call.arguments) == 1 else call.name


def call_text(call: hab.ToolCall) -> str:
    """A call's arguments as a person would write them: a command bare, and other text with its line breaks."""
    if call.malformed is not None:
        return call.malformed
    texts = {k: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for k, v in call.arguments.items()}
    return next(iter(texts.values())) if len(texts) == 1 else "\n".join(f"{k}: {v}" for k, v in texts.items())


def _system(step: hab.Step) -> str:
    return next((each.text for each in step.shown if isinstance(each, hab.Message) and each.role == "system"), "")


def _labels(openings: Sequence[hab.Step]) -> list[str]:
    """Threads are told from those with the same system prompt, and those that have their own from each other."""
    labels: dict[int, str] = {}
    families = split(openings, _system).values()
    for group in ([family[0] for family in families if len(family) == 1], *(f for f in families if len(f) > 1)):
        inputs = ["\n".join(event.text for event in reversed(step.added)) for step in group]
        first_asked: dict[str, int] = {}
        for step, text, name in zip(group, inputs, names(inputs), strict=True):
            first = first_asked.setdefault(text, step.number)
            labels[step.number] = name if first == step.number else f"{name} (same text as step {first})".strip()
    return [labels[step.number] for step in openings]
