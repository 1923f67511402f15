"""Keeping a message that the user inserted in every later request, though the harness knows nothing of it."""

from collections.abc import Hashable, Sequence

from attrs import frozen

import hab
from hab.record.history import squeezed
from hab_models.calls import Call
from hab_models.editing import with_message


@frozen
class InsertedMessage:
    """It comes before the first reply after its anchor: the last reply that it followed, or else the last message."""

    text: str
    tools: frozenset[str]
    anchor: Hashable
    anchor_at: int

    @classmethod
    def at_end_of(cls, call: Call, text: str) -> "InsertedMessage":
        replies = [at for at, event in enumerate(call.history) if isinstance(event, hab.Reply)]
        at = replies[-1] if replies else len(call.history) - 1
        return cls(text, frozenset(tool.name for tool in call.tools), _key(call.history[at]), at)

    def replies_before(self, call: Call) -> int | None:
        """None for a request of another conversation, or one from which the harness has cut the anchor."""
        found = [at for at, event in enumerate(call.history) if _key(event) == self.anchor]
        if not found or self.tools != {tool.name for tool in call.tools}:
            return None
        at = min(found, key=lambda at: abs(at - self.anchor_at))
        return sum(isinstance(event, hab.Reply) for event in call.history[: at + 1])


def insert_messages(call: Call, messages: Sequence[InsertedMessage]) -> list[int]:
    """Add each message that belongs in the call. Returns where they are in its history."""
    added: list[hab.Event] = []
    for message in messages:
        if (n_replies := message.replies_before(call)) is not None:
            replies = [at for at, event in enumerate(call.history) if isinstance(event, hab.Reply)]
            at = replies[n_replies] if n_replies < len(replies) else len(call.history)
            added.append(hab.Message("user", message.text))
            call.history = [*call.history[:at], added[-1], *call.history[at:]]
            call.request = with_message(call.request, message.text, n_replies)
    return [at for at, event in enumerate(call.history) if any(event is each for each in added)]


def _key(event: hab.Event) -> Hashable:
    ids = tuple(call.id for call in event.tool_calls) if isinstance(event, hab.Reply) else ()
    return type(event).__name__, ids or squeezed(event.text)
