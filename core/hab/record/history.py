"""Comparing the histories that a model is sent, and storing a history as its difference from another."""

import json
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

import attrs

from hab.conversation import Event, Image, Json, Message, Reply, ToolResult
from hab.files import load_json, write_atomic

#: Part of a stored history: a `[start, stop]` span of the earlier history, or a new event.
type Piece = list[int] | Json

IMAGES = "images"
_KINDS: dict[str, type[Event]] = {"message": Message, "reply": Reply, "result": ToolResult}


def identity(event: Event) -> Hashable:
    """A key for what an event says. It ignores a reply's reasoning and line breaks, which clients alter."""
    if isinstance(event, Message):
        return "message", event.role, event.text, *event.images
    if isinstance(event, ToolResult):
        return "result", event.call_id, event.text, *event.images
    calls = [(call.id, call.name, call.malformed, call.arguments) for call in event.tool_calls]
    return "reply", squeezed(event.text), json.dumps(calls, sort_keys=True, default=dict) if calls else ""


def squeezed(text: str) -> str:
    """The text without line breaks or the space before them, since clients trim and rejoin a reply's blocks."""
    return "".join(line.rstrip() for line in text.strip().splitlines())


class EventNumbers:
    """Numbers events from 0 by their `identity`. Histories share event objects, so each object is hashed only once."""

    def __init__(self) -> None:
        self._by_identity: dict[Hashable, int] = {}
        #: It holds the event too, so that no other object can reuse the address.
        self._by_address: dict[int, tuple[int, Event]] = {}

    def __call__(self, event: Event) -> int:
        if (known := self._by_address.get(id(event))) is None:
            number = self._by_identity.setdefault(identity(event), len(self._by_identity))
            known = self._by_address[id(event)] = number, event
        return known[0]


def difference(earlier: Sequence[Hashable], keys: Sequence[Hashable], store: Callable[[int], Json]) -> list[Piece]:
    """`keys` as spans of `earlier`, with `store(position)` for each key that `earlier` lacks."""
    shared = next((at for at, (a, b) in enumerate(zip(earlier, keys, strict=False)) if a != b), None)
    shared = min(len(earlier), len(keys)) if shared is None else shared
    pieces: list[Piece] = [[0, shared]] if shared else []
    positions = {key: at for at, key in enumerate(earlier[shared:], shared)}
    for at, key in enumerate(keys[shared:], shared):
        last = pieces[-1] if pieces else None
        if isinstance(last, list) and last[1] < len(earlier) and earlier[last[1]] == key:
            last[1] += 1
        elif key in positions:
            pieces.append([positions[key], positions[key] + 1])
        else:
            pieces.append(store(at))
    return pieces


def restore(earlier: Sequence[Event], pieces: Iterable[Piece], folder: Path | None) -> tuple[Event, ...]:
    """Rebuild a history from `earlier` and the `pieces` that `difference` returned."""
    events: list[Event] = []
    for piece in pieces:
        events += earlier[piece[0] : piece[1]] if isinstance(piece, list) else [read_event(piece, folder)]
    return tuple(events)


def write_event(event: Event) -> Json:
    """An event as JSON, without the fields that have their defaults. Images are stored separately, by name."""
    fields = compact(event)
    if "images" in fields and not isinstance(event, Reply):
        fields["images"] = [image_source(image) for image in event.images]
    return {next(name for name, kind in _KINDS.items() if isinstance(event, kind)): fields}


def read_event(stored: Json, folder: Path | None) -> Event:
    ((name, fields),) = stored.items()
    event = load_json({**fields, "images": []}, _KINDS[name])
    if isinstance(event, Reply) or not fields.get("images"):
        return event
    return attrs.evolve(event, images=tuple(filter(None, (read_image(each, folder) for each in fields["images"]))))


def compact(value: Any) -> dict[str, Any]:
    return attrs.asdict(value, filter=lambda field, given: given != field.default)


def image_source(image: Image) -> Json:
    return {"media_type": image.media_type, "path": f"{IMAGES}/{image.name}"}


def read_image(source: Json, folder: Path | None) -> Image | None:
    """None without a folder. A run may be untrusted, so a path that leads out of the folder is refused."""
    if folder is None:
        return None
    path = folder / source["path"]
    if not path.resolve().is_relative_to(folder.resolve()) or not path.is_file():
        raise ValueError(f"the image {source['path']} is not a file inside {folder}")
    image = Image(source["media_type"], path.read_bytes())
    if re.fullmatch(r"[0-9a-f]{32}", path.stem) and not image.name.startswith(path.stem):
        raise ValueError(f"the image {source['path']} has changed")
    return image


def store_images(events: Iterable[Event], folder: Path) -> None:
    for event in events:
        for image in () if isinstance(event, Reply) else event.images:
            if not (path := folder / IMAGES / image.name).exists():
                write_atomic(path, image.data)
