"""Showing the model the recorded history, whatever the agent's commands printed the second time."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

import attrs
from attrs import frozen

import hab
from hab.record.history import squeezed
from hab_engine.replay.cassette import part_of
from hab_engine.replay.findings import shared_start
from hab_models.editing import Shown

#: A quoted result is found by this much of its start, since a summary's request may cut it short.
_QUOTE_CHARS = 200


class Change(NamedTuple):
    """Where the agent has `own`, the record has `recorded`. Either is None if only the other has such an event."""

    own: hab.Event | None
    recorded: hab.Event | None


class _StandIn(NamedTuple):
    """What the model is shown for one of the agent's events: recorded events that it lacks, and its recorded form."""

    before: tuple[hab.Event, ...] = ()
    event: hab.Event | None = None
    after: tuple[hab.Event, ...] = ()


class _Quote(NamedTuple):
    """A result's two texts. `cue` is a piece of its call, which a transcript that quotes the result also has."""

    own: str
    recorded: str
    cue: str


class RecordedHistory:
    """Learns which recorded event each of the agent's stands for, and puts it in its place in every later request.

    `portable` prepares a recorded reply for this attempt's model.
    """

    def __init__(self, portable: Callable[[hab.Reply], hab.Reply]) -> None:
        self._portable = portable
        #: None for an event that is as it was recorded.
        self._stand_ins: dict[Hashable, _StandIn | None] = {}
        self._quotes: dict[Hashable, _Quote] = {}

    def learn(self, own: Sequence[hab.Event], recorded: Sequence[hab.Event]) -> list[Change]:
        """Take the two as the same call's history. Returns the differences that were not known yet."""
        pairs, changes, shown_to, cue = _pairs(own, recorded), list[Change](), 0, ""
        for at, (key, event) in enumerate(zip(_keys(own), own, strict=True)):
            place = pairs.get(at)
            before = () if place is None else self._prepared(recorded[shown_to:place])
            shown_to = shown_to if place is None else place + 1
            after = self._prepared(recorded[shown_to:]) if at == len(own) - 1 else ()
            form = None if place is None else _recorded_form(event, recorded[place])
            stand_in = None if form is event and not before and not after else _StandIn(before, form, after)
            if stand_in and stand_in != self._stand_ins.get(key):
                changes += [Change(None, each) for each in (*before, *after)]
                changes += [] if form is event else [Change(event, form)]
            is_new, self._stand_ins[key] = key not in self._stand_ins, stand_in
            if is_new and isinstance(event, hab.Reply):
                cue = _cue(event)
            elif is_new and cue and form and event.text.strip():
                self._quotes[key] = _Quote(event.text.strip(), form.text.strip(), cue)
        return changes

    def shown(self, own: Sequence[hab.Event]) -> list[Shown]:
        """The agent's history, with all that is known to have been recorded otherwise."""
        if not self._stand_ins:
            return [Shown(event, at) for at, event in enumerate(own)]
        shown, is_opening = list[Shown](), True
        for at, (key, event) in enumerate(zip(_keys(own), own, strict=True)):
            is_opening &= isinstance(event, hab.Message)
            if stand_in := self._stand_ins.get(key):
                is_same = isinstance(event, hab.Reply) or stand_in.event == event
                form = [Shown(event if is_same else stand_in.event, at)] if stand_in.event else []
                shown += [*map(Shown, stand_in.before), *form, *map(Shown, stand_in.after)]
            elif is_opening and key not in self._stand_ins and (text := self._requoted(event.text)) != event.text:
                shown.append(Shown(attrs.evolve(event, text=text), at))
            else:
                shown.append(Shown(event, at))
        return shown

    def _prepared(self, events: Sequence[hab.Event]) -> tuple[hab.Event, ...]:
        return tuple(self._portable(event) if isinstance(event, hab.Reply) else event for event in events)

    def _requoted(self, text: str) -> str:
        """To compact its context, an agent may send its history as the text of one message."""
        if all(quote.own == quote.recorded for quote in self._quotes.values()):
            return text
        by_start = defaultdict(list)
        for quote in self._quotes.values():  # Unchanged results too, so that no part of one is taken for another.
            if quote.cue in text:
                by_start[quote.own[:_QUOTE_CHARS]].append(quote)
        starts = sorted(by_start, key=len, reverse=True)
        either = "|".join(re.escape(start) + ("$" if len(start) < _QUOTE_CHARS else "") for start in starts)
        pattern, pieces, at = re.compile(rf"(?<!\S)(?:{either})", re.MULTILINE), list[str](), 0
        while starts and (found := pattern.search(text, at)):
            quotes, start = by_start[found[0]], found.start()
            sizes = [shared_start(each.own, text[start : start + len(each.own)]) for each in quotes]
            quotes.append(quote := quotes.pop(sizes.index(size := max(sizes))))  # Equal ones are used in turn.
            pieces += [text[at:start], quote.recorded if size == len(quote.own) else quote.recorded[:size]]
            at = start + size
        return "".join([*pieces, text[at:]])


def _keys(history: Sequence[hab.Event]) -> Iterator[Hashable]:
    """A name for each event that lasts from one request to the next, even if earlier turns are dropped."""
    seen, reply = Counter[Hashable](), None
    for event in history:
        if isinstance(event, hab.Reply):
            reply = part_of(event), _anchor(event)
        key = reply if isinstance(event, hab.Reply) else (reply, part_of(event), getattr(event, "call_id", None))
        seen[key] += 1
        yield key, seen[key]


def _pairs(own: Sequence[hab.Event], recorded: Sequence[hab.Event]) -> dict[int, int]:
    """The recorded position of each of the agent's events that has one. A compaction may have kept other turns."""
    (own_opening, *own_turns), (opening, *turns) = _turns(own), _turns(recorded)
    openings = zip(own_opening, opening, strict=False)
    pairs = {a: b for a, b in openings if part_of(own[a]).kind == part_of(recorded[b]).kind}
    for own_turn, turn in zip(reversed(own_turns), reversed(turns), strict=False):
        if _shape([own[at] for at in own_turn]) == _shape([recorded[at] for at in turn]):
            pairs |= zip(own_turn, turn, strict=True)
    return pairs


def _shape(turn: Sequence[hab.Event]) -> list[Hashable]:
    """A turn's reply, and the kind of each event after it. Results of parallel calls may come in any order."""
    reply, *rest = turn
    calls = {call.id: at for at, call in enumerate(reply.tool_calls)} if isinstance(reply, hab.Reply) else {}
    return [part_of(reply), *(calls.get(e.call_id) if isinstance(e, hab.ToolResult) else part_of(e).kind for e in rest)]


def _turns(history: Sequence[hab.Event]) -> list[range]:
    """The positions before the first reply, and then those from each reply to the next."""
    starts = [0, *(at for at, event in enumerate(history) if isinstance(event, hab.Reply))]
    return [*map(range, starts, [*starts[1:], len(history)])]


def _recorded_form(own: hab.Event, recorded: hab.Event) -> hab.Event:
    """`own` itself if nothing differs. A result keeps its id, which a client may have rewritten."""
    if isinstance(own, hab.Reply) or isinstance(recorded, hab.Reply):
        return own
    form = attrs.evolve(own, text=recorded.text, images=recorded.images)
    if isinstance(form, hab.ToolResult) and isinstance(recorded, hab.ToolResult) and form != own:
        return attrs.evolve(form, is_error=recorded.is_error)
    return own if form == own else form


def _cue(reply: hab.Reply) -> str:
    """The longest piece of a reply that no way of quoting it would escape."""
    texts = [str(value) for call in reply.tool_calls for value in call.arguments.values()] or [reply.text]
    return max(re.findall(r"[\w ./-]+", "\n".join(texts), re.ASCII), key=len, default="")


@frozen
class InsertedMessage:
    """A message from `hab branch --message`. The harness does not know of it, so it is added to each later request.

    It goes before the first reply after its anchor: the last reply that it followed, or else the last message.
    """

    text: str
    tools: frozenset[str]
    anchor: Hashable
    anchor_at: int

    @classmethod
    def at_end_of(cls, shown: Sequence[Shown], tools: Sequence[hab.Tool], text: str) -> "InsertedMessage":
        replies = [at for at, each in enumerate(shown) if isinstance(each.event, hab.Reply)]
        at = replies[-1] if replies else len(shown) - 1
        return cls(text, frozenset(tool.name for tool in tools), _anchor(shown[at].event), at)

    def place(self, shown: Sequence[Shown], tools: Sequence[hab.Tool]) -> int | None:
        """Its position, or None if the request is of another conversation or lacks the anchor."""
        found = [at for at, each in enumerate(shown) if _anchor(each.event) == self.anchor]
        if not found or self.tools != {tool.name for tool in tools}:
            return None
        after = min(found, key=lambda at: abs(at - self.anchor_at)) + 1
        return next((at for at in range(after, len(shown)) if isinstance(shown[at].event, hab.Reply)), len(shown))


def insert_messages(shown: list[Shown], tools: Sequence[hab.Tool], messages: Sequence[InsertedMessage]) -> list[int]:
    """Add each message that belongs in the request. Returns where they are."""
    added: list[Shown] = []
    for message in messages:
        if (at := message.place(shown, tools)) is not None:
            added.append(Shown(hab.Message("user", message.text)))
            shown.insert(at, added[-1])
    return [at for at, each in enumerate(shown) if any(each is other for other in added)]


def _anchor(event: hab.Event) -> Hashable:
    ids = tuple(call.id for call in event.tool_calls) if isinstance(event, hab.Reply) else ()
    return type(event).__name__, ids or squeezed(event.text)
