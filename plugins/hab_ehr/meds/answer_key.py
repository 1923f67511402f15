"""What a right conversion holds."""

import json
from typing import NamedTuple, Self

import attrs
from attrs import frozen


class Event(NamedTuple):
    subject_id: int
    #: In microseconds since 1970, or None if the event is static.
    time: int | None
    code: str
    numeric_value: float | None
    text_value: str | None


@frozen(kw_only=True)
class AnswerKey:
    """`events` and `prefixes`, the text that a rule's codes start with, are by the rule's name."""

    events: dict[str, list[Event]]
    prefixes: dict[str, str]
    #: By code, for the rules that ask for them.
    descriptions: dict[str, str]
    #: By subject id, as text.
    splits: dict[str, str]
    dataset: dict[str, str]

    def dump(self) -> bytes:
        return json.dumps({"format": 1, **attrs.asdict(self, recurse=False)}, separators=(",", ":")).encode()

    @classmethod
    def parse(cls, data: bytes) -> Self:
        fields = json.loads(data)
        del fields["format"]
        events = {rule: list(map(Event._make, rows)) for rule, rows in fields.pop("events").items()}
        return cls(events=events, **fields)
