"""Helpers for suites: turning `--source` into files, records and task names."""

import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import hab
from hab.files import json_objects, read_text
from hab.files.text import place

#: The task metadata of every sample that ships in the package.
SAMPLE_FACTS: hab.Json = {"dataset": "sample (synthetic, model-written)", "licence": "MIT"}
_MAX_SLUG = 150


def is_sample(metadata: hab.Json) -> bool:
    """Whether a task or an attempt is on a sample that ships in the package, which holds no real patient."""
    return str(metadata.get("dataset")).endswith(SAMPLE_FACTS["dataset"])


def source_paths(selection: hab.Selection, sample: Path | None = None) -> list[Path]:
    """The files and folders that the user chose. The name `sample` means the suite's built-in sample."""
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
    """The objects in a JSON file, each with its place for error messages."""
    previous_line = None
    for number, (line, record) in enumerate(json_objects(path, read_text(path), "Fix the file."), 1):
        yield place(path, line) + (f", item {number}" if line == previous_line else ""), record
        previous_line = line


def slug(name: str) -> str:
    """`name` as part of a task's name, which also names a folder and a container image."""
    plain = re.sub(r"[^A-Za-z0-9-]+", "_", name).strip("_")
    if name.isascii() and len(plain) <= _MAX_SLUG:
        return plain
    return f"{plain[:_MAX_SLUG]}_{zlib.crc32(name.encode(errors='replace')):08x}".lstrip("_")


def by_name[T](entries: Iterable[tuple[str, str, T]]) -> dict[str, T]:
    """Values by task name, from (name, place, value) entries. Entries that share a name must have equal values."""
    found: dict[str, tuple[str, T]] = {}
    for name, where, value in entries:
        first_place, first = found.setdefault(name, (where, value))
        if first != value:
            raise hab.HabError(f"{first_place} and {where} both give the task {name}.", "Rename or remove one of them.")
    return {name: value for name, (_, value) in found.items()}
