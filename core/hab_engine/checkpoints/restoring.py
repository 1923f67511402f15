"""Working out what to write to make a sandbox's files equal a checkpoint, and what then still differs."""

from collections.abc import Collection, Iterable, Iterator, Mapping

import attrs

import hab
from hab.record.checkpoints import Checkpoints, File
from hab.terminal import listed

type Files = Mapping[str, File]

#: The sandbox holds a request in memory, so large contents go in several.
_BATCH_BYTES = 32 << 20


def differing(now: Files, wanted: Files) -> list[str]:
    """The paths that differ in more than their times."""
    return sorted(path for path in now.keys() | wanted.keys() if _substance(now, path) != _substance(wanted, path))


def _substance(files: Files, path: str) -> object:
    file = files.get(path)
    return None if file is None or file.is_only_touched else file.substance


def parents(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def under(tops: Collection[str], paths: Iterable[str]) -> set[str]:
    """The paths that are one of `tops`, or inside one."""
    return {path for path in paths if any(each in tops for each in (path, *parents(path)))} if tops else set()


def requests(now: Files, wanted: Files, kept: Collection[str], source: Checkpoints) -> Iterator[tuple[hab.Json, bytes]]:
    """The arguments of each `write_files` that is needed. The paths in `kept` are not touched."""
    removed = [path for path, file in now.items() if path not in wanted and file.is_new]
    changed = {path for path, file in wanted.items() if now.get(path) != file and file.kind != "special"}
    changed |= {path for path, file in wanted.items() if file.same_as in changed}
    changed = {path for path in changed if path not in kept and not wanted[path].is_unstored}
    removed += [path for path in changed if wanted[path].kind == "deleted"]
    batch: dict[str, hab.Json | None] = {path: None for path in removed if path not in kept}
    contents = bytearray()
    # A hard link comes after the file that it names.
    for path in sorted(changed.difference(removed), key=lambda path: (wanted[path].same_as is not None, path)):
        if len(contents) > _BATCH_BYTES:
            yield _with_folders(batch, wanted), bytes(contents)
            batch, contents = {}, bytearray()
        batch[path] = {**_entry(file := wanted[path]), "at": len(contents)}
        if file.kind == "file" and not file.same_as:
            contents += source.content(file)
    if batch:
        yield _with_folders(batch, wanted), bytes(contents)


def _with_folders(batch: Mapping[str, hab.Json | None], wanted: Files) -> hab.Json:
    """Writing in a folder changes its time, which must then be set again."""
    above = {folder for path in batch for folder in parents(path)}
    return {**{path: _entry(wanted[path]) for path in above & wanted.keys() if wanted[path].kind == "folder"}, **batch}


def _entry(file: File) -> hab.Json:
    return attrs.asdict(file, filter=lambda field, value: value is not None and field.name != "pieces")


def problems(now: Files, wanted: Files, in_use: Collection[str], excused: Collection[str]) -> list[str]:
    """Sentences on what differs after restoring. `in_use` were left as they were, and `excused` need no mention."""
    paths = [path for path in differing(now, wanted) if path not in excused]
    # An unstored file has no hashes, so it can look the same without being so.
    paths += [path for path, file in wanted.items() if file.is_unstored and path not in (*paths, *excused)]
    redacted = [path for path, file in wanted.items() if file.is_redacted and path not in (*in_use, *excused)]
    return [
        *_sentence("Left as the agent has them open or connects with them", (p for p in paths if p in in_use)),
        *_sentence("Could not be restored", (path for path in paths if path not in in_use)),
        *_sentence("Restored without the key that they held", redacted),
    ]


def _sentence(start: str, paths: Iterable[str]) -> list[str]:
    return [f"{start}: {listed(names)}."] if (names := sorted(paths)) else []
