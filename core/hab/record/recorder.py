"""How a harness reports to its attempt's journal."""

import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from hab.conversation import Event, Json, Message, Reply, Tool, ToolResult
from hab.files.json_files import require_type
from hab.record.derivation import derive
from hab.record.journal import Contents, Journal
from hab.record.trajectory import Trajectory

if TYPE_CHECKING:
    import cattrs

_MAX_EPOCH_SEC = 1e11


class Recorder:
    """Where a harness reports what it did. API keys are redacted, and any thread may call these methods.

    Calls to the attempt's model are recorded automatically, and take precedence. A report adds when each tool ran
    and whether it failed. It is the only source for a harness that makes no such call.
    """

    def __init__(self, path: Path) -> None:
        self.journal = Journal(path)

    def add(self, *events: Event) -> None:
        """Record messages, model turns and tool results, in the order in which they happened.

        A field of the wrong type raises `TypeError`, since no trajectory could be written with it.
        """
        for event in events:
            if not isinstance(event, Message | Reply | ToolResult):
                raise TypeError(f"An event must be a Message, a Reply or a ToolResult, not a {type(event).__name__}")
            _check_types(event, type(event), type(event).__name__)
            _check_times(event)
            self.journal.write_event(event)

    def offer(self, tools: Iterable[Tool]) -> None:
        """Record the definitions of tools that the model may call."""
        _check_types(tools := tuple(tools), tuple[Tool, ...], "tools")
        self.journal.write("tools", [attrs.asdict(tool) for tool in tools])

    def note(self, **facts: object) -> None:
        """Record facts about the attempt for the trajectory's `extra`. `incomplete="why"` keeps it out of datasets."""
        self.journal.write("notes", facts)

    def trajectory(self) -> Trajectory:
        """What has been recorded so far, by this process or by one that died."""
        return derive(Contents().read(self.journal))[0]


def _check_types(value: object, kind: Any, name: str) -> None:
    import cattrs

    try:
        _validator().structure(value, kind)
    except cattrs.BaseValidationError as error:
        problem, _, field = cattrs.transform_error(error, name, lambda cause, _: str(cause))[0].rpartition(" @ ")
        raise TypeError(f"{field}: {problem}") from None


def _check_times(event: Event) -> None:
    for name, value in attrs.asdict(event, recurse=False).items():
        if name.endswith("_at") and not 0 <= value < _MAX_EPOCH_SEC:
            raise TypeError(f"{type(event).__name__}.{name} is in seconds since the epoch, so it cannot be {value}")


@functools.cache
def _validator() -> "cattrs.Converter":
    """A converter whose input is already made of our classes, so that converting it only checks the field types."""
    import cattrs

    converter = cattrs.Converter()
    for kind, accepted in ((str, str), (bytes, bytes), (int, int), (float, int | float)):
        converter.register_structure_hook(kind, require_type(accepted))
    converter.register_structure_hook_func(lambda kind: kind is Json, require_type(Mapping))

    def tuple_hook(kind: Any) -> Callable[[Any, Any], Any]:
        structure = cattrs.cols.homogenous_tuple_structure_factory(kind, converter)
        return lambda value, _: structure(require_type(tuple | list)(value, kind), kind)

    def class_hook(kind: Any) -> Callable[[Any, Any], Any]:
        structure = cattrs.gen.make_dict_structure_fn(kind, converter)
        return lambda value, _: structure(attrs.asdict(require_type(kind)(value, kind), recurse=False), kind)

    converter.register_structure_hook_factory(lambda kind: getattr(kind, "__origin__", None) is tuple, tuple_hook)
    converter.register_structure_hook_factory(attrs.has, class_hook)
    return converter
