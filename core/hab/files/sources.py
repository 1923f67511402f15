"""From `--source` to files, records and task names."""

import json
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import hab
from hab.files import read_text

#: The task metadata of every sample that ships in the package.
SAMPLE_FACTS: hab.Json = {"dataset": "sample (synthetic, model-written)", "licence": "MIT"}
_MAX_SLUG = 150
_SPACE = re.compile(r"\s*")


def is_sample(metadata: hab.Json) -> bool:
    """Whether a task or an attempt is on a sample that ships in the package, which holds no real patient."""
    return str(metadata.get("dataset")).endswith(SAMPLE_FACTS["dataset"])


def source_paths(selection: hab.Selection, sample: Path | None = None) -> list[Path]:
    """The files and folders that the user chose. The name `sample` stands for the suite's own."""
    if selection.index:
        raise hab.HabError("This suite has no index.", "Leave out --index.")
    paths = [sample if sample and name == "sample" else Path(name).expanduser() for name in selection.sources]
    for path in paths:
        if not path.exists():
            raise hab.HabError(f"The source {path} does not exist.", f"Give a folder{', or `sample`' * bool(sample)}.")
    return list({path.resolve(): path for path in paths}.values())


def files_in(path: Path, *suffixes: str) -> list[Path]:
    """The file at `path`, or the visible files in that folder that have one of the suffixes, in any letter case."""
    if not path.is_dir():
        return [path]
    return sorted(p for p in path.iterdir() if p.suffix.lower() in suffixes and p.is_file() and p.name[0] != ".")


def read_records(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """The objects in a file of JSON Lines, a JSON array or one JSON object, each with its place for error messages."""
    text = read_text(path)
    decoder, position, line = json.JSONDecoder(), 0, 1
    while (start := _SPACE.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            raise hab.HabError(f"{path}, line {error.lineno}: not JSON ({error.msg}).", "Mend the file.") from error
        except (RecursionError, ValueError) as error:
            raise hab.HabError(f"{path} has JSON that is too deep or too long.", "Is it the right file?") from error
        line += text.count("\n", position, start)
        is_array = isinstance(value, list)
        for number, record in enumerate(value if is_array else [value], 1):
            place = f"{path}, item {number}" if is_array else f"{path}, line {line}"
            if not isinstance(record, dict):
                raise hab.HabError(f"{place}: not a JSON object.", "Is it the right file?")
            yield place, record
        line, position = line + text.count("\n", start, end), end


def slug(name: str) -> str:
    """`name` as part of a task's name, which also names a folder and a container image."""
    plain = re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_")
    if name.isascii() and len(plain) <= _MAX_SLUG:
        return plain
    return f"{plain[:_MAX_SLUG]}_{zlib.crc32(name.encode(errors='replace')):08x}".lstrip("_")


def by_name[T](entries: Iterable[tuple[str, str, T]]) -> dict[str, T]:
    """Things by their task's name, given with the place that each came from. Only equal things may share a name."""
    found: dict[str, tuple[str, T]] = {}
    for name, place, thing in entries:
        first_place, first = found.setdefault(name, (place, thing))
        if first != thing:
            raise hab.HabError(f"{first_place} and {place} both give the task {name}.", "Rename or remove one.")
    return {name: thing for name, (_, thing) in found.items()}
