"""How a harness reports to its attempt's journal."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import attrs

from hab.conversation import Event, Json, Message, Reply, Tool, ToolResult
from hab.record.derivation import derive
from hab.record.journal import Contents, Journal
from hab.record.trajectory import Trajectory

#: What will do for a field of each type.
_STAND_INS: dict[object, Any] = {Json: Mapping, float: int | float, bool: object}
_LATEST_SEC = 1e11


class Recorder:
    """Where a harness reports what it did. Keys are removed on the way in, and any thread may call these methods.

    Calls to the attempt's model are recorded without this, and they are the truth. A report adds when each tool ran
    and whether it failed. It stands alone only for a harness that makes no such call.
    """

    def __init__(self, path: Path) -> None:
        self.journal = Journal(path)

    def add(self, *events: Event) -> None:
        """Record messages, model turns and tool results, in the order in which they happened.

        A field of the wrong type raises `TypeError`, since no trajectory could be written with it.
        """
        for event in events:
            _check(event, Message | Reply | ToolResult, "An event")
            self.journal.write_event(event)

    def offer(self, tools: Iterable[Tool]) -> None:
        """Record the definitions of tools that the model may call."""
        _check(tools := tuple(tools), tuple[Tool, ...], "tools")
        self.journal.write("tools", [attrs.asdict(tool) for tool in tools])

    def note(self, **facts: object) -> None:
        """Record facts about the attempt for the trajectory's `extra`. `incomplete="why"` keeps it out of datasets."""
        self.journal.write("notes", facts)

    def trajectory(self) -> Trajectory:
        """What has been recorded so far, by this process or by one that died."""
        return derive(Contents().read(self.journal))[0]


def _check(value: Any, kind: Any, name: str) -> None:
    if not _is_a(value, kind):
        raise TypeError(f"{name} is a {type(value).__name__}, which does not fit {kind}")
    if name.endswith("_at") and not 0 <= value < _LATEST_SEC:
        raise TypeError(f"{name} is in seconds since the epoch, so it cannot be {value}")
    for part in value if isinstance(value, tuple | list) else [value]:
        for field in attrs.fields(type(part)) if attrs.has(type(part)) else ():
            _check(getattr(part, field.name), field.type, f"{type(part).__name__}.{field.name}")


def _is_a(value: object, kind: Any) -> bool:
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal:
        return value in arguments
    if origin is tuple:
        return isinstance(value, tuple | list) and all(_is_a(each, arguments[0]) for each in value)
    if arguments:
        return any(_is_a(value, each) for each in arguments)
    return isinstance(value, _STAND_INS.get(kind, kind))
