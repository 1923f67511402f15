"""A trajectory's conversations as a tree of threads, each of which reads as one story.

Any change to the history starts a new conversation, so an agent that masks old results has one for every step. A thread
joins a conversation to the one that it carries on, and notes what changed in between.
"""

import itertools
import json
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from attrs import frozen

import hab
from hab.record.history import identity
from hab.record.query import split
from hab.terminal import count

_LABEL_CHARS = 120


@frozen(kw_only=True)
class Step:
    """One model call, and how its input differs from what a reader has seen up to the step that it follows."""

    number: int
    turn: hab.Turn
    conversation: hab.Conversation
    #: What it was shown besides the earlier history and results: new messages, and the new text of rewritten ones.
    added: Sequence[hab.Event]
    #: How many earlier messages, replies and results it was no longer shown as they were.
    n_removed: int
    is_last: bool
    #: Whether its results are only the harness's word, since no later call was sent them.
    is_unsent: bool

    @property
    def shown(self) -> Sequence[hab.Event]:
        return self.conversation.shown(self.number)

    @property
    def answered(self) -> Sequence[hab.Event]:
        """The end of what it was shown: all that follows the last reply."""
        shown = self.shown
        return shown[max((at + 1 for at, event in enumerate(shown) if isinstance(event, hab.Reply)), default=0) :]

    @property
    def rewrite_note(self) -> str:
        removed = count(self.n_removed, "earlier item")
        return f"The history was rewritten before this step: {removed} changed or dropped." if self.n_removed else ""

    @property
    def n_without_result(self) -> int:
        """Its tool calls that have no result. One that names no call answers them all."""
        answered = {result.call_id for result in self.turn.results}
        return 0 if "" in answered else sum(call.id not in answered for call in self.turn.reply.tool_calls)

    def result_note(self, attempt: hab.Attempt) -> str:
        """What a reader could otherwise get wrong about its results."""
        if not self.n_without_result:
            return "The harness reported this output, but the model was never sent it." if self.is_unsent else ""
        which = f" of {count(self.n_without_result, 'call')}" if self.turn.results else ""
        ending = attempt.error.kind if attempt.error else attempt.stop_reason
        is_cut = self.is_last and ending not in (None, hab.Ending.COMPLETED, hab.Ending.JUDGE)
        why = f" The attempt was cut off: {str(ending).replace('_', ' ')}." if is_cut else ""
        return f"No result{which} reached the model.{why}"


@frozen(kw_only=True)
class Thread:
    """Steps that follow on from each other. `parent` is the step of another thread that this one branches from."""

    steps: Sequence[Step]
    parent: int | None
    depth: int
    #: The start of its first prompt, less what that shares with the prompts of its like.
    label: str
    system: str

    @property
    def number(self) -> int:
        """That of its first conversation."""
        return self.steps[0].conversation.number

    @property
    def span(self) -> str:
        first, last = self.steps[0].number, self.steps[-1].number
        return f"step {first}" if first == last else f"{len(self.steps)} steps, {first} to {last}"


class EventNumbers:
    """Numbers events from 0 by what they say. Histories share their events, so each is compared only once."""

    def __init__(self) -> None:
        self._by_content: dict[Hashable, int] = {}
        #: By address. The event is kept too, so that no other can take that address.
        self._seen: dict[int, tuple[int, hab.Event]] = {}

    def __call__(self, event: hab.Event) -> int:
        if id(event) not in self._seen:
            self._seen[id(event)] = self._by_content.setdefault(identity(event), len(self._by_content)), event
        return self._seen[id(event)][0]


def threads(trajectory: hab.Trajectory) -> list[Thread]:
    """Each thread, followed by those that branch from it."""
    steps, follows = _steps(trajectory)
    children = split(steps, follows.__getitem__)
    sizes = dict.fromkeys(steps, 1)
    for number in reversed(steps):
        if parent := follows[number]:
            sizes[parent] += sizes[number]

    def heir(number: int) -> int | None:
        """The step that carries the story on: the next of its conversation, or else the one that leads furthest."""
        after = children.get(number, [])
        own = [each for each in after if steps[each].conversation is steps[number].conversation]
        most = max((sizes[each] for each in after), default=0)
        best = own or [each for each in after if sizes[each] == most]
        return best[0] if len(best) == 1 else None

    chains: list[tuple[list[int], int]] = []
    pending = [(first, 0) for first in reversed(children.get(None, []))]
    while pending:
        first, depth = pending.pop()
        chain = [first]
        while following := heir(chain[-1]):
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


def unanswered(trajectory: hab.Trajectory) -> list[hab.Message]:
    """The messages after the last step, which no reply followed."""
    last = max((at for at, step in enumerate(trajectory.steps) if isinstance(step, hab.Turn)), default=-1)
    return [step for step in trajectory.steps[last + 1 :] if isinstance(step, hab.Message)]


def in_order(turn: hab.Turn) -> Iterator[tuple[hab.ToolCall | None, Sequence[hab.ToolResult]]]:
    """Each call with its results, and last any results that name no call."""
    results = split(turn.results, lambda result: result.call_id)
    yield from ((call, results.pop(call.id, ())) for call in turn.reply.tool_calls)
    yield from ((None, others) for others in results.values())


def call_title(call: hab.ToolCall) -> str:
    """The tool's name, with that of a lone argument, which `call_text` leaves out."""
    return f"{call.name}({next(iter(call.arguments))})" if len(call.arguments) == 1 else call.name


def call_text(call: hab.ToolCall) -> str:
    """A call's arguments as a person would write them: a command bare, and other text with its line breaks."""
    if call.malformed is not None:
        return call.malformed
    texts = {k: v if isinstance(v, str) else json.dumps(v, ensure_ascii=False) for k, v in call.arguments.items()}
    return next(iter(texts.values())) if len(texts) == 1 else "\n".join(f"{k}: {v}" for k, v in texts.items())


def _steps(trajectory: hab.Trajectory) -> tuple[dict[int, Step], dict[int, int | None]]:
    """Every step in order, and the step that each one follows."""
    turns, unsent = trajectory.turns, trajectory.notes.get("unsent_results") or ()
    owners = {number: each for each in trajectory.conversations() for number in each.steps}
    steps: dict[int, Step] = {}
    follows: dict[int, int | None] = {}
    latest: dict[int, int] = {}
    numbers = EventNumbers()
    for number, conversation in sorted(owners.items()):
        turn, previous = turns[number - 1], latest.get(conversation.number)
        follows[number] = parent = previous or conversation.parent
        start = conversation.steps[previous] + 1 if previous else 0
        known: Sequence[hab.Event] = turns[parent - 1].events[1:] if parent else ()
        if parent and not previous:
            known = (*owners[parent].events[: owners[parent].steps[parent] + 1], *known)
        added, n_removed = _difference(numbers, known, conversation.events[start : conversation.steps[number]])
        if previous:
            # The first format names the results that were masked, and not the text that stood in for them.
            n_removed += len(set(turn.reply.hidden_results) - set(turns[previous - 1].reply.hidden_results))
        steps[number] = Step(
            number=number,
            turn=turn,
            conversation=conversation,
            added=added,
            n_removed=n_removed,
            is_last=number == len(turns),
            is_unsent=number in unsent,
        )
        latest[conversation.number] = number
    return steps, follows


def _difference(
    numbers: EventNumbers, before: Sequence[hab.Event], after: Sequence[hab.Event]
) -> tuple[list[hab.Event], int]:
    """The events that only `after` has, and the number that only `before` has."""
    unmatched = Counter(map(numbers, before))
    added = []
    for event in after:
        if unmatched[key := numbers(event)]:
            unmatched[key] -= 1
        else:
            added.append(event)
    return added, unmatched.total()


def _system(step: Step) -> str:
    return next((each.text for each in step.shown if isinstance(each, hab.Message) and each.role == "system"), "")


def _shared_words(texts: set[str]) -> int:
    """The length of the words with which different texts all begin."""
    pairs = zip(min(texts).split()[:-1], max(texts).split(), strict=False) if len(texts) > 1 else ()
    return sum(len(word) + 1 for word, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], pairs))


def telling_parts(texts: Sequence[str]) -> list[str]:
    """The start of each text or, if they all begin with the same long passage, what follows that."""
    cut = shared if (shared := _shared_words(set(texts))) > _LABEL_CHARS // 4 else 0
    return [f"{'... ' * bool(cut)}{text[cut : cut + _LABEL_CHARS]}" for text in texts]


def _labels(openings: Sequence[Step]) -> list[str]:
    labels: dict[int, str] = {}
    for alike in split(openings, _system).values():
        prompts = [" ".join(step.added[-1].text.split()) if step.added else "" for step in alike]
        labels |= dict(zip((step.number for step in alike), telling_parts(prompts), strict=True))
    return [labels[step.number] for step in openings]
