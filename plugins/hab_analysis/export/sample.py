"""A scored attempt with its trajectory: what every format makes its rows from."""

import functools
from collections.abc import Iterable, Iterator

from attrs import frozen

import hab
from hab.record import query, splits
from hab_models import chat_messages as chat


@frozen
class Sample(query.Entry):
    """An attempt that is fit to export."""

    trajectory: hab.Trajectory

    @classmethod
    def load(cls, entry: query.Entry) -> "Sample":
        """An attempt that has passed the filter already."""
        trajectory = entry.run.trajectory(entry.attempt)
        assert trajectory is not None
        return cls(entry.run, entry.attempt, trajectory, agent=entry.agent)

    @property
    def slip_step(self) -> int | None:
        """The step whose reply `hab inject` planted."""
        lineage = self.attempt.lineage
        return lineage.injection.step if lineage and lineage.injection else None

    @property
    def last_foreign_step(self) -> int:
        """The last step whose reply is a slip or the user's, and so not the model's. It is 0 if there is none."""
        return max([self.slip_step or 0, *(self.attempt.lineage.edited_steps if self.attempt.lineage else ())])

    @property
    def subject(self) -> str:
        return splits.subject_of(self.attempt.task_id, self.attempt.metadata)

    @property
    def has_requests(self) -> bool:
        """Whether the trajectory comes from what the model was sent, and not from a harness's word."""
        return bool(self.attempt.journal) and self.attempt.metadata.get("isolation") == "gateway"

    @property
    def _has_context(self) -> bool:
        return any(turn.context is not None for turn in self.trajectory.turns)

    @functools.cached_property
    def conversations(self) -> list[hab.Conversation]:
        """Each exactly as its model saw it. Where no requests were kept, the one that the harness reported."""
        conversations = self.trajectory.conversations()
        if self.has_requests or len(conversations) > 1 or self._has_context:
            return conversations
        events = tuple(chat.events(self.trajectory.steps))
        replies = [at for at, event in enumerate(events) if isinstance(event, hab.Reply)]
        return [
            hab.Conversation(number=1, events=events, steps=dict(enumerate(replies, 1)), tools=self.trajectory.tools)
        ]

    @functools.cached_property
    def inexact_steps(self) -> set[int]:
        """The steps of a format 1 record that were not shown some outputs which their conversation still holds."""
        turns = enumerate(self.trajectory.turns, 1)
        return {step for step, turn in turns if turn.conversation == 1 and turn.reply.hidden_results}

    @functools.cached_property
    def hidden_from_step(self) -> int | None:
        """The first step at which the harness had dropped an earlier output from the model's context."""
        steps = [step for step, turn in enumerate(self.trajectory.turns, 1) if turn.reply.hidden_results]
        holder = {step: each for each in self.conversations for step in each.steps}
        for each in self.conversations:
            first = min(each.steps, default=0)
            if each.parent and _outputs(holder[each.parent].shown(each.parent)) - _outputs(each.shown(first)):
                steps.append(first)
                break
        return min(steps, default=None)

    def events(self) -> Iterator[hab.Event]:
        """All that was said, including text that a harness put into a history. An event may come twice."""
        yield from chat.events(self.trajectory.steps)
        for new in self.trajectory.first_shown() if self._has_context else ():
            yield from new


def images_in(events: Iterable[hab.Event]) -> list[hab.Image]:
    return [image for event in events if not isinstance(event, hab.Reply) for image in event.images]


def image_path(image: hab.Image) -> str:
    """Where a dataset stores the image, from its folder. ATIF uses the same path."""
    return f"images/{image.name}"


def words(event: hab.Event) -> list[str]:
    """What an event says, without the ids and times that differ between equal conversations."""
    if isinstance(event, hab.Reply):
        return [event.reasoning, event.text, *(f"{call.name} {chat.arguments_text(call)}" for call in event.tool_calls)]
    return [event.text, *(image.name for image in event.images)]


def _outputs(events: Iterable[hab.Event]) -> set[tuple[str, str]]:
    return {(event.call_id, event.text) for event in events if isinstance(event, hab.ToolResult)}
