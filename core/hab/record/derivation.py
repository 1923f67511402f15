"""Deriving a trajectory from a journal. What was sent is the truth: a harness's report only adds to it."""

from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import Any

import attrs
from attrs import define, field

from hab.conversation import Event, Message, Reply, Tool, ToolResult
from hab.files import load_json
from hab.record.history import identity, squeezed
from hab.record.journal import Contents, Request
from hab.record.trajectory import Trajectory, Turn

#: A tool result that took less than this was not timed.
_UNTIMED_SEC = 1e-4


def derive(contents: Contents) -> tuple[Trajectory, bool]:
    """The trajectory, and whether the harness's own report tells the same."""
    notes = {name: fact for facts in contents.other.get("notes", ()) for name, fact in facts.items()}
    reported = _as_reported(contents)
    if not contents.requests or (reported.turns and not any(request.reply for request in contents.requests)):
        # A `source` line says that the events were taken from the model's traffic, and not from the harness.
        return attrs.evolve(reported, notes={**reported.notes, **notes}), "source" not in contents.other
    sent = _Conversations(reported.turns).trajectory(contents.requests)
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
class _Step:
    """An answered request, while its results are still being gathered from later ones."""

    number: int
    request: Request
    reply: Reply
    #: What the harness says that its tools gave.
    reported: Sequence[ToolResult]
    conversation: int = 0
    #: The step that it continues, or else the one that its history grew from.
    earlier: "_Step | None" = None
    messages: list[Message] = field(factory=list)
    results: list[ToolResult] = field(factory=list)
    is_continued: bool = False
    is_followed: bool = False

    @property
    def length(self) -> int:
        return len(self.request.history) + 1


class _Conversations:
    """Sorts requests into conversations. Every distinct start of a history is numbered, to find what one continues."""

    def __init__(self, reported: Sequence[Turn]) -> None:
        self._reported: defaultdict[Hashable, deque[Turn]] = defaultdict(deque)
        for turn in reported:
            self._reported[_call_ids(turn.reply)].append(turn)
        self._steps: list[_Step] = []
        self._count = 0
        #: Each event's number by its address. The event is kept too, so that no other can take that address.
        self._keys: dict[int, tuple[int, Event]] = {}
        self._numbers: dict[Hashable, int] = {}
        self._starts: dict[tuple[int, int], int] = {}
        #: Steps by the number of their history, and of their history with its reply.
        self._asked: dict[int, _Step] = {}
        self._answered: defaultdict[int, list[_Step]] = defaultdict(list)
        #: The latest step that gave each reply, by the reply's number and by its calls' ids.
        self._author: dict[Hashable, _Step] = {}

    def trajectory(self, requests: Sequence[Request]) -> Trajectory:
        for request in requests:
            if request.reply:
                self._add(request, request.reply)
        trailing: list[Message] = []
        for request in requests:
            if not request.reply:
                earlier, _ = self._find_earlier(request)
                messages = self._take_news(request, earlier)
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
        twins = self._reported[_call_ids(reply)]
        step = _Step(len(self._steps) + 1, request, reply, twins.popleft().results if twins else ())
        step.earlier, continues = self._find_earlier(request)
        if continues and step.earlier:
            step.conversation, step.earlier.is_continued = step.earlier.conversation, True
        else:
            step.conversation = self._count = self._count + 1
        step.messages = self._take_news(request, step.earlier)
        *_, asked, answered = self._number_starts((*request.history, reply))
        self._asked[asked] = self._author[self._key(reply)] = self._author[_call_ids(reply)] = step
        self._answered[answered].append(step)
        self._steps.append(step)

    def _find_earlier(self, request: Request) -> tuple[_Step | None, bool]:
        """The step that the request's last reply stands for, and whether the request exactly continues it."""
        history, starts = request.history, self._number_starts(request.history)
        for at in reversed(range(len(history))):
            if not isinstance(reply := history[at], Reply):
                continue
            if same := self._answered.get(starts[at + 1]):
                free = [step for step in same if not step.is_continued and step.request.tools == request.tools]
                intact = next((step for step in free if _keeps_reasoning(history, step)), None)
                return intact or same[-1], intact is not None
            author = self._author.get(self._key(reply)) or self._author.get(_call_ids(reply))
            # An example in a prompt may happen to say what the model once said, but it answers another question.
            if author and not reply.tool_calls and at and isinstance(question := history[at - 1], Message):
                author = author if self._key(question) in map(self._key, author.request.history[-1:]) else None
            if found := self._asked.get(starts[at]) if author is None else author:
                return found, False
        return None, False

    def _take_news(self, request: Request, earlier: _Step | None) -> list[Message]:
        """Give the earlier step the results that it lacks, and return the messages that are new."""
        if earlier is None:
            return [event for event in request.history if isinstance(event, Message)]
        history, had = request.history, (*earlier.request.history, earlier.reply)
        if [*map(self._key, history[: len(had)])] == [*map(self._key, had)]:
            news = list(history[len(had) :])
        else:
            left, news = Counter(map(self._key, had)), []
            for event in history:
                left[key := self._key(event)] -= 1
                if left[key] < 0:
                    news.append(event)
        was_followed, earlier.is_followed = earlier.is_followed, True
        last_reply = max(at for at, event in enumerate(history) if isinstance(event, Reply))
        answers = {id(event) for event in history[last_reply:]}
        has_results = any(isinstance(event, ToolResult) for event in history[last_reply:])
        messages: list[Message] = []
        for event in news:
            if isinstance(event, ToolResult):
                self._give_result(earlier, event)
            elif isinstance(event, Message):
                # Some agents send a tool's output as the user's words.
                as_told = any(not each.call_id and each.text == event.text for each in earlier.reported)
                is_output = as_told or (bool(earlier.reply.tool_calls) and not has_results)
                if is_output and event.role == "user" and id(event) in answers and not was_followed:
                    whole = ToolResult("", event.text, False, event.sent_at, event.sent_at, images=event.images)
                    earlier.results.append(_timed(whole, earlier))
                else:
                    messages.append(event)
        return messages

    def _give_result(self, step: _Step, result: ToolResult) -> None:
        is_asked = any(call.id == result.call_id for call in step.reply.tool_calls)
        if is_asked and all(each.call_id != result.call_id for each in step.results):
            step.results.append(_timed(result, step))

    def _turn(self, step: _Step, turns: Sequence[Turn], tools: tuple[Tool, ...]) -> Turn:
        history, earlier = step.request.history, step.earlier
        turn = Turn(step.reply, tuple(step.results), conversation=step.conversation)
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

    def _context(self, step: _Step, turns: Sequence[Turn]) -> tuple[Event, ...]:
        """The history, made of the trajectory's own events where they say the same, so that each is stored once."""
        pool: list[Event] = list(reversed(step.messages))
        earlier = step.earlier
        while earlier:
            turn = turns[earlier.number - 1]
            pool += reversed((*(earlier.messages if turn.context is None else turn.context), *turn.events))
            earlier = earlier.earlier if turn.context is None else None
        own: defaultdict[int, list[Event]] = defaultdict(list)
        for event in pool:
            own[self._key(event)].append(event)
        matches = ((event, own[self._key(event)]) for event in step.request.history)
        return tuple(same.pop() if same and _is_faithful(event, same[-1]) else event for event, same in matches)

    def _hidden_results(self, history: Sequence[Event]) -> tuple[str, ...]:
        """The calls whose output the history has in another form than the model was first sent."""
        hidden, author = [], None
        for event in history:
            if isinstance(event, Reply):
                author = self._author.get(self._key(event))
            elif isinstance(event, ToolResult) and author:
                first = next((each for each in author.results if each.call_id == event.call_id), event)
                if (first.text, first.images) != (event.text, event.images):
                    hidden.append(event.call_id)
        return tuple(hidden)

    def _key(self, event: Event) -> int:
        if id(event) not in self._keys:
            self._keys[id(event)] = self._numbers.setdefault(identity(event), len(self._numbers)), event
        return self._keys[id(event)][0]

    def _number_starts(self, history: Sequence[Event]) -> list[int]:
        """The number of `history[:n]` for each n, from the empty start on."""
        numbers = [0]
        for event in history:
            numbers.append(self._starts.setdefault((numbers[-1], self._key(event)), len(self._starts) + 1))
        return numbers


def _call_ids(reply: Reply) -> Hashable:
    """What is left of a reply after a client has had its way with it."""
    return tuple(call.id for call in reply.tool_calls) or squeezed(reply.text)


def _is_faithful(sent: Event, original: Event) -> bool:
    if sent is original or not isinstance(sent, Reply) or not isinstance(original, Reply):
        return True
    return not sent.reasoning or squeezed(sent.reasoning) == squeezed(original.reasoning)


def _keeps_reasoning(history: Sequence[Event], step: _Step) -> bool:
    return all(a is b or _is_faithful(a, b) for a, b in zip(history, (*step.request.history, step.reply), strict=False))


def _timed(result: ToolResult, step: _Step) -> ToolResult:
    """With the times and error flag that the harness reported. Else it is known only to follow the reply."""
    if told := next((each for each in step.reported if each.call_id == result.call_id), None):
        is_error = result.is_error or told.is_error
        return attrs.evolve(result, is_error=is_error, started_at=told.started_at, finished_at=told.finished_at)
    if result.finished_at - result.started_at < _UNTIMED_SEC:
        return attrs.evolve(result, started_at=min(step.reply.finished_at, result.started_at))
    return result
