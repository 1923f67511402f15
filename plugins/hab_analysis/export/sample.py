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
        """The trajectory's conversations. A harness's report is given whole, with its results in chat order."""
        trajectory = self.trajectory
        if self.has_requests or len(trajectory.conversations()) > 1 or self._has_context:
            return trajectory.conversations()
        events = tuple(chat.events(trajectory.steps))
        positions = {step.number: step.position for step in trajectory.numbered_steps}
        return [hab.Conversation(number=1, events=events, steps=positions, tools=trajectory.tools)]

    @functools.cached_property
    def inexact_steps(self) -> set[int]:
        """The steps that were not shown some outputs that their conversation holds."""
        return {step.number for step in self.trajectory.numbered_steps if step.unknown_results}

    @functools.cached_property
    def hidden_from_step(self) -> int | None:
        """The first step at which the harness had dropped an earlier output from the model's context."""
        return next((step.number for step in self.trajectory.numbered_steps if _lacks_outputs(step)), None)

    def events(self) -> Iterator[hab.Event]:
        """All that was said, including text that a harness put into a history. An event may come twice."""
        yield from chat.events(self.trajectory.steps)
        for step in self.trajectory.numbered_steps if self._has_context else ():
            yield from step.first_shown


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


def _lacks_outputs(step: hab.Step) -> bool:
    if step.reply.hidden_results:
        return True
    return bool(step.starts_conversation and step.previous and _outputs(step.previous.shown) - _outputs(step.shown))


def _outputs(events: Iterable[hab.Event]) -> set[tuple[str, str]]:
    return {(event.call_id, event.text) for event in events if isinstance(event, hab.ToolResult)}
