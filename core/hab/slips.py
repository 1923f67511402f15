"""The `Slip` protocol: a kind of error that `hab inject` puts into a passed attempt, and helpers to write one."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from random import Random
from typing import Any, Protocol

import attrs

from hab.conversation import Reply
from hab.record.trajectory import Trajectory
from hab.tasks import Task

#: An editing tool's argument that must match the file, such as `oldText` or `old_str`.
_QUOTES_A_FILE = re.compile(r"old(?![a-z])")


class Slip(Protocol):
    """One way in which a model goes wrong at a step. Subclass this, name it, and write `plant`."""

    name: str
    #: False keeps it out of `hab inject` unless `--kind` names it.
    is_default: bool = True

    @abstractmethod
    def plant(self, task: Task, trajectory: Trajectory, step: int, random: Random) -> Reply | None:
        """That step's reply as a careless model might have written it, or None if this slip does not apply there.

        Change its `text` or `tool_calls` with `attrs.evolve`, and add nothing that reveals the change. Make every
        choice with `random`. A slip that is specific to one suite returns None for the tasks of other suites.
        """


def argument_texts(value: Any) -> Iterator[str]:
    """The texts that the model wrote in a tool call's arguments, however deeply they are nested."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        yield from (text for key in value if not _QUOTES_A_FILE.match(key) for text in argument_texts(value[key]))
    elif isinstance(value, list | tuple):
        yield from (text for each in value for text in argument_texts(each))


def written_texts(reply: Reply) -> list[str]:
    """A reply's text, and its `argument_texts`. Reasoning is left out, since providers sign it."""
    return [reply.text, *argument_texts([call.arguments for call in reply.tool_calls])]


def shown_texts(trajectory: Trajectory, step: int) -> list[str]:
    """The messages and tool results that a step was shown, without its system prompt."""
    events = trajectory.numbered_steps[step - 1].shown
    return [event.text for event in events if not isinstance(event, Reply) and getattr(event, "role", "") != "system"]


def rewrite(reply: Reply, change: Callable[[str], str]) -> Reply:
    """The reply with `change` applied to each of its `written_texts`, so that its words and its calls still agree."""

    def changed(value: Any) -> Any:
        if isinstance(value, Mapping):
            return {key: each if _QUOTES_A_FILE.match(key) else changed(each) for key, each in value.items()}
        if isinstance(value, list | tuple):
            return [*map(changed, value)]
        return change(value) if isinstance(value, str) else value

    calls = tuple(attrs.evolve(call, arguments=changed(call.arguments)) for call in reply.tool_calls)
    return attrs.evolve(reply, text=change(reply.text), tool_calls=calls)
