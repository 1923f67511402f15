"""Deriving a trajectory from a journal. Recorded requests are authoritative, and a harness's report adds to them."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import Any

import attrs
from attrs import define, field

from hab.conversation import Event, Message, Reply, Tool, ToolResult
from hab.files import load_json
from hab.record.history import EventNumbers, identity, squeezed
from hab.record.journal import Contents, Request
from hab.record.trajectory import Trajectory, Turn

#: A tool result that took less than this was not timed.
_UNTIMED_SEC = 1e-4


def derive(contents: Contents) -> tuple[Trajectory, bool]:
    """The trajectory, and whether the harness's report agrees with it."""
    notes = {name: fact for facts in contents.other.get("notes", ()) for name, fact in facts.items()}
    reported = _as_reported(contents)
    if not contents.requests or (reported.turns and not any(request.reply for request in contents.requests)):
        # A journal line with the key `source` says that the events came from the model's traffic, not the harness.
        return attrs.evolve(reported, notes={**reported.notes, **notes}), "source" not in contents.other
    sent = _ConversationSorter(reported.turns).trajectory(contents.requests)
    return attrs.evolve(sent, notes={**sent.notes, **notes}), _outline(sent) == _outline(reported)


def _as_reported(contents: Contents) -> Trajectory:
    steps: list[Message | Turn] = []
    notes: dict[str, Any] = {}
    caller: dict[str, int] = {}
    for event in contents.reported:
        if isinstance(event, Message):
            steps.append(event)
        elif isinstance(event, Reply):
            # The empty id is for output that answers the turn as a whole.
            caller |= dict.fromkeys(["", *(call.id for call in event.tool_calls)], len(steps))
            steps.append(Turn(event))
        elif event.call_id in caller and isinstance(turn := steps[caller[event.call_id]], Turn):
            steps[caller[event.call_id]] = Turn(turn.reply, (*turn.results, event))
        else:
            steps.append(Message("user", event.text, event.finished_at, images=event.images))
            notes["incomplete"] = f"a result answers the unrecorded call {event.call_id!r}"
    offered = (tool for tools in contents.other.get("tools", ()) for tool in load_json(tools, list[Tool]))
    return Trajectory(steps=tuple(steps), tools=tuple({tool.name: tool for tool in offered}.values()), notes=notes)


def _outline(trajectory: Trajectory) -> list[Hashable]:
    events = (event for step in trajectory.steps for event in (step.events if isinstance(step, Turn) else [step]))
    return [identity(event) for event in events]


@define(eq=False)
class _DraftStep:
    """An answered request, while its results are still being gathered from later ones."""

    number: int
    request: Request
    reply: Reply
    #: The tool results that the harness reported.
    reported: Sequence[ToolResult]
    conversation: int = 0
    #: The step that it continues, or else the step that its history grew from.
    earlier: "_DraftStep | None" = None
    messages: list[Message] = field(factory=list)
    results: list[ToolResult] = field(factory=list)
    #: A later step is in the same conversation.
    is_continued: bool = False
    #: A later request, in any conversation, grew from this step.
    is_followed: bool = False

    @property
    def length(self) -> int:
        return len(self.request.history) + 1


class _ConversationSorter:
    """Sorts requests into conversations. It numbers each distinct history prefix, to find what a request continues."""

    def __init__(self, reported: Sequence[Turn]) -> None:
        self._reported: defaultdict[Hashable, deque[Turn]] = defaultdict(deque)
        for turn in reported:
            self._reported[_reply_key(turn.reply)].append(turn)
        self._steps: list[_DraftStep] = []
        self._count = 0
        self._key = EventNumbers()
        self._prefixes: dict[tuple[int, int], int] = {}
        #: Steps by the id of their history, and by the id of their history with its reply.
        self._asked: dict[int, _DraftStep] = {}
        self._answered: defaultdict[int, list[_DraftStep]] = defaultdict(list)
        #: The latest step that gave each reply, by the reply's number and by its calls' ids.
        self._author: dict[Hashable, _DraftStep] = {}

    def trajectory(self, requests: Sequence[Request]) -> Trajectory:
        for request in requests:
            if request.reply:
                self._add(request, request.reply)
        trailing: list[Message] = []
        for request in requests:
            if not request.reply:
                earlier, _ = self._find_earlier(request)
                messages = self._take_new_events(request, earlier)
                if request is requests[-1] and earlier is (self._steps[-1] if self._steps else None):
                    trailing = messages
        unsent = [step for step in self._steps if step.reported and not step.is_followed]
        for step in unsent:
            step.results += step.reported
        tools = tuple({tool.name: tool for request in requests for tool in request.tools}.values())
        steps: list[Message | Turn] = []
        turns: list[Turn] = []
        for step in self._steps:
            turns.append(self._turn(step, turns, tools))
            steps += [*step.messages, turns[-1]]
        notes = {"unsent_results": [step.number for step in unsent]} if unsent else {}
        return Trajectory(steps=(*steps, *trailing), tools=tools, notes=notes)

    def _add(self, request: Request, reply: Reply) -> None:
        matches = self._reported[_reply_key(reply)]
        step = _DraftStep(len(self._steps) + 1, request, reply, matches.popleft().results if matches else ())
        step.earlier, continues = self._find_earlier(request)
        if continues and step.earlier:
            step.conversation, step.earlier.is_continued = step.earlier.conversation, True
        else:
            step.conversation = self._count = self._count + 1
        step.messages = self._take_new_events(request, step.earlier)
        *_, asked, answered = self._number_prefixes((*request.history, reply))
        self._asked[asked] = self._author[self._key(reply)] = self._author[_reply_key(reply)] = step
        self._answered[answered].append(step)
        self._steps.append(step)

    def _find_earlier(self, request: Request) -> tuple[_DraftStep | None, bool]:
        """The step that wrote the request's last reply, and whether the request exactly continues it."""
        history, prefixes = request.history, self._number_prefixes(request.history)
        for at in reversed(range(len(history))):
            if not isinstance(reply := history[at], Reply):
                continue
            if same := self._answered.get(prefixes[at + 1]):
                free = [step for step in same if not step.is_continued and step.request.tools == request.tools]
                intact = next((step for step in free if _keeps_reasoning(history, step)), None)
                return intact or same[-1], intact is not None
            author = self._author.get(self._key(reply)) or self._author.get(_reply_key(reply))
            # An example in a prompt may happen to equal an earlier reply, so check that it answers the same message.
            if author and not reply.tool_calls and at and isinstance(question := history[at - 1], Message):
                author = author if self._key(question) in map(self._key, author.request.history[-1:]) else None
            if found := self._asked.get(prefixes[at]) if author is None else author:
                return found, False
        return None, False

    def _take_new_events(self, request: Request, earlier: _DraftStep | None) -> list[Message]:
        """Give the earlier step the results that it lacks, and return the messages that are new."""
        if earlier is None:
            return [event for event in request.history if isinstance(event, Message)]
        history, before = request.history, (*earlier.request.history, earlier.reply)
        if [*map(self._key, history[: len(before)])] == [*map(self._key, before)]:
            new_events = list(history[len(before) :])
        else:
            left, new_events = Counter(map(self._key, before)), []
            for event in history:
                left[key := self._key(event)] -= 1
                if left[key] < 0:
                    new_events.append(event)
        was_followed, earlier.is_followed = earlier.is_followed, True
        last_reply = max(at for at, event in enumerate(history) if isinstance(event, Reply))
        answers = {id(event) for event in history[last_reply:]}
        has_results = any(isinstance(event, ToolResult) for event in history[last_reply:])
        messages: list[Message] = []
        for event in new_events:
            if isinstance(event, ToolResult):
                self._give_result(earlier, event)
            elif isinstance(event, Message):
                # Some agents send a tool's output as a user message.
                is_reported = any(not each.call_id and each.text == event.text for each in earlier.reported)
                is_output = is_reported or (bool(earlier.reply.tool_calls) and not has_results)
                if is_output and event.role == "user" and id(event) in answers and not was_followed:
                    whole = ToolResult("", event.text, False, event.sent_at, event.sent_at, images=event.images)
                    earlier.results.append(_timed(whole, earlier))
                else:
                    messages.append(event)
        return messages

    def _give_result(self, step: _DraftStep, result: ToolResult) -> None:
        is_asked = any(call.id == result.call_id for call in step.reply.tool_calls)
        if is_asked and all(each.call_id != result.call_id for each in step.results):
            step.results.append(_timed(result, step))

    def _turn(self, step: _DraftStep, turns: Sequence[Turn], tools: tuple[Tool, ...]) -> Turn:
        history, earlier = step.request.history, step.earlier
        helper = step.request.parameters.get("helper")
        turn = Turn(step.reply, tuple(step.results), conversation=step.conversation, helper=helper)
        if earlier and earlier.conversation == step.conversation:
            before = turns[earlier.number - 1]
            turn = attrs.evolve(turn, reply=attrs.evolve(step.reply, hidden_results=before.reply.hidden_results))
            implied = [*before.events[1:], *step.messages]
            if [*map(identity, history[earlier.length :])] == [*map(identity, implied)]:
                return turn
            return attrs.evolve(turn, context=self._context(step, turns))
        turn = attrs.evolve(turn, tools=None if step.request.tools == tools else step.request.tools)
        if earlier is None and len(history) == len(step.messages):
            return turn
        context = self._context(step, turns)
        reply = attrs.evolve(step.reply, hidden_results=self._hidden_results(context))
        return attrs.evolve(turn, reply=reply, parent=earlier.number if earlier else None, context=context)

    def _context(self, step: _DraftStep, turns: Sequence[Turn]) -> tuple[Event, ...]:
        """The step's history, reusing the trajectory's equal event objects so that each event is stored once."""
        pool: list[Event] = list(reversed(step.messages))
        earlier = step.earlier
        while earlier:
            turn = turns[earlier.number - 1]
            pool += reversed((*(earlier.messages if turn.context is None else turn.context), *turn.events))
            earlier = earlier.earlier if turn.context is None else None
        by_key: defaultdict[int, list[Event]] = defaultdict(list)
        for event in pool:
            by_key[self._key(event)].append(event)
        matches = ((event, by_key[self._key(event)]) for event in step.request.history)
        return tuple(same.pop() if same and _has_same_reasoning(event, same[-1]) else event for event, same in matches)

    def _hidden_results(self, history: Sequence[Event]) -> tuple[str, ...]:
        """The ids of calls whose output in this history differs from what the model was first sent."""
        hidden, author = [], None
        for event in history:
            if isinstance(event, Reply):
                author = self._author.get(self._key(event))
            elif isinstance(event, ToolResult) and author:
                first = next((each for each in author.results if each.call_id == event.call_id), event)
                if (first.text, first.images) != (event.text, event.images):
                    hidden.append(event.call_id)
        return tuple(hidden)

    def _number_prefixes(self, history: Sequence[Event]) -> list[int]:
        """The number of `history[:n]` for each n, starting at 0."""
        numbers = [0]
        for event in history:
            numbers.append(self._prefixes.setdefault((numbers[-1], self._key(event)), len(self._prefixes) + 1))
        return numbers


def _reply_key(reply: Reply) -> Hashable:
    """A key that survives the client's reformatting of a reply."""
    return tuple(call.id for call in reply.tool_calls) or squeezed(reply.text)


def _has_same_reasoning(sent: Event, original: Event) -> bool:
    if sent is original or not isinstance(sent, Reply) or not isinstance(original, Reply):
        return True
    return not sent.reasoning or squeezed(sent.reasoning) == squeezed(original.reasoning)


def _keeps_reasoning(history: Sequence[Event], step: _DraftStep) -> bool:
    return all(
        a is b or _has_same_reasoning(a, b) for a, b in zip(history, (*step.request.history, step.reply), strict=False)
    )


def _timed(result: ToolResult, step: _DraftStep) -> ToolResult:
    """Add the times and error flag that the harness reported. An untimed result starts when the reply ends."""
    if reported := next((each for each in step.reported if each.call_id == result.call_id), None):
        failed = step.request.failed_tools
        is_error = result.is_error or (reported.is_error if failed is None else result.call_id in failed)
        return attrs.evolve(result, is_error=is_error, started_at=reported.started_at, finished_at=reported.finished_at)
    if result.finished_at - result.started_at < _UNTIMED_SEC:
        return attrs.evolve(result, started_at=min(step.reply.finished_at, result.started_at))
    return result
