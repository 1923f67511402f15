"""The dataset's folder, which replaces nothing but an earlier export that nobody has changed."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from attrs import frozen

import hab
from hab.files import build_folder, dump_json, load_json

_MANIFEST = "manifest.json"


@frozen
class Manifest:
    """The part of `manifest.json` by which an earlier export is recognised."""

    written_by: Literal["hab export"]
    sha256: dict[str, str]


@contextmanager
def build_dataset(out: Path) -> Iterator[Path]:
    """Yield an empty folder, which becomes `out` if the block ends well."""
    out = out.expanduser().resolve()
    _require_replaceable(out)
    with build_folder(out, replace=True) as draft:
        yield draft
        # An export can take minutes, in which someone may have put a file there.
        _require_replaceable(out)


def checksums(folder: Path) -> dict[str, str]:
    return {name: _sha256(folder / name) for name in _names(folder)}


def write_manifest(folder: Path, facts: hab.Json, sha256: dict[str, str]) -> None:
    """`sha256` has the checksums that are known already."""
    every = {name: sha256.get(name) or _sha256(folder / name) for name in _names(folder)}
    manifest = {"written_by": "hab export", "format": 1, **facts, "sha256": every}
    (folder / _MANIFEST).write_bytes(dump_json(manifest, indent=2) + b"\n")


def _require_replaceable(out: Path) -> None:
    if out.exists() and not out.is_dir():
        raise hab.HabError(f"{out} is a file.", "Give --out a folder.")
    if not out.exists() or not any(out.iterdir()):
        return
    fix = "Give a new or empty folder."
    try:
        ours = load_json((out / _MANIFEST).read_bytes(), Manifest).sha256
    except (OSError, ValueError) as error:
        raise hab.HabError(f"{out} holds files that `hab export` did not write.", fix) from error
    for name in _names(out):
        if name != _MANIFEST and (name not in ours or _sha256(out / name) != ours[name]):
            raise hab.HabError(f"{out / name} was added or changed after the export.", fix)


def _names(folder: Path) -> list[str]:
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
