"""Pi's extensions and skills: npm packages, or files and folders on the host."""

import functools
import hashlib
import json
import os
import re
import shutil
from pathlib import Path
from typing import Literal, Self

from attrs import frozen

import hab
from hab.files import dump_json
from hab_toolkits import npm_toolkit

#: When a run copies addons add-ons, this file lists them.
_MANIFEST = "several.json"
_PACKAGE = re.compile(r"(?:npm:)?(?P<spec>(?P<name>(?:@\w[\w.-]*/)?\w[\w.-]*)(?:@[\w.^~+-]+)?)")
_SCRIPTS = (".ts", ".js", ".mjs", ".cjs")
_RELATIVE_IMPORT = re.compile(rb"""\b(?:from|import|require|URL)\s*\(?\s*["'](\.\.?/[^"'\n]*)["']""")
_SKILL_DESCRIPTION = re.compile(rb"(\xef\xbb\xbf)?---\r?\n(?:(?!---).*\n)*description:")
#: These may contain keys, and Pi does not load them.
_EXCLUDED = re.compile(r"\.git|\.npmrc|\.env(\..*)?")


type Kind = Literal["extension", "skill"]


@frozen
class Addon:
    """What to install, and the path that Pi then loads."""

    toolkit: hab.Toolkit
    path: str

    @classmethod
    def find(cls, option: str, kind: Kind = "extension", number: int = 1) -> Self:
        name = f"pi-{kind}" + (f"-{number}" if number > 1 else "")
        if package := _package(option, kind):
            toolkit = npm_toolkit(name, package["spec"], node=None, commands={})
            return cls(toolkit, f"{toolkit.path}/node_modules/{package['name']}")
        entry, files = _gather(option, kind)

        def install(folder: Path, machine: str) -> None:
            _copy(option, kind, folder)

        listing = tuple((name, path, path.stat().st_size, path.stat().st_mtime_ns) for name, path in files.items())
        toolkit = hab.Toolkit(name, _digest(listing), install)
        return cls(toolkit, f"{toolkit.path}/{entry.as_posix()}")


def find_addons(option: str | list[str] | None, kind: Kind) -> list[Addon]:
    return [Addon.find(each, kind, number) for number, each in enumerate(_split(option or []), 1)]


def copy_addons(option: str, folder: Path, kind: Kind = "extension") -> Path | None:
    """Copy the local add-ons into `folder`, and return the path that replaces the option. None if none is local."""
    addons = _split(option)
    if len(addons) == 1:
        return _copy(addons[0], kind, folder)
    copies = [_copy(each, kind, folder / str(number)) for number, each in enumerate(addons, 1)]
    if not any(copies):
        return None
    names = [f"./{copy.relative_to(folder)}" if copy else each for each, copy in zip(addons, copies, strict=True)]
    (folder / _MANIFEST).write_bytes(dump_json(names))
    return folder / _MANIFEST


def _split(option: str | list[str]) -> list[str]:
    """Parse a single name, comma-separated names, or a JSON list of names."""
    if not isinstance(option, str):
        return [os.fspath(each) for each in option]
    if (path := Path(option)).name == _MANIFEST:
        return [str(path.parent / each) if each.startswith("./") else each for each in json.loads(path.read_bytes())]
    if option.startswith("["):
        return [str(each) for each in json.loads(option)]
    return [option] if os.path.exists(option) else [each.strip() for each in option.split(",") if each.strip()]  # noqa: PTH110


def _copy(option: str, kind: Kind, folder: Path) -> Path | None:
    if _package(option, kind):
        return None
    entry, files = _gather(option, kind)
    for name, path in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / name)
    return folder / entry


def _package(option: str, kind: Kind) -> re.Match[str] | None:
    # Only the syntax decides, so that a mistyped path never installs an untrusted package.
    looks_like_package = option.startswith("npm:") or (kind == "extension" and not option.endswith(_SCRIPTS))
    return _PACKAGE.fullmatch(option) if looks_like_package else None


def _gather(option: str, kind: Kind) -> tuple[Path, dict[Path, Path]]:
    """An add-on's entry point and files, by their paths in a copy. A script includes only the files that it imports."""
    source = Path(option).expanduser().resolve()
    files = [source] if source.is_file() else []
    for parent, folders, names in source.walk(follow_symlinks=True):
        folders[:] = [name for name in folders if not _EXCLUDED.fullmatch(name)]
        files += [parent / name for name in names if not _EXCLUDED.fullmatch(name) and (parent / name).is_file()]
    if not files:
        raise hab.HabError(f"There is no Pi {kind} at {option}.", "Give a file, a folder or an npm package.")
    # Pi skips a skill that has no description, and the attempt would be labelled with a skill that it lacked.
    if kind == "skill" and not any(
        path.suffix == ".md" and _SKILL_DESCRIPTION.match(path.read_bytes()) for path in files
    ):
        fix = "Begin its SKILL.md with the lines `---`, `name: ...`, `description: ...` and `---`."
        raise hab.HabError(f"{option} holds no skill that Pi would load.", fix)
    for path in files:  # The list grows as imports are found.
        if path.suffix in _SCRIPTS and (path == source or "node_modules" not in os.path.relpath(path, source)):
            files += {found: None for found in _imports(path) if found not in files}
    root = os.path.commonpath([source.parent, *files])
    return source.relative_to(root), {path.relative_to(root): path for path in sorted(files)}


def _imports(script: Path) -> list[Path]:
    """The files that a script imports by relative path. Pi's loader allows a missing suffix, or .js for .ts."""
    found = []
    for name in _RELATIVE_IMPORT.findall(script.read_bytes()):
        named = os.path.normpath(script.parent / os.fsdecode(name))
        stems = (named.removesuffix(".js"), f"{named}/index")
        spellings = [named, *(stem + suffix for stem in stems for suffix in (*_SCRIPTS, ".json"))]
        found += [path for path in map(Path, spellings) if path.is_file() and not _EXCLUDED.fullmatch(path.name)][:1]
    return found


@functools.cache
def _digest(listing: tuple[tuple[Path, Path, int, int], ...]) -> str:
    """A hash of the names and contents. It is cached by size and mtime, since every attempt needs it."""
    contents = [(str(name), hashlib.sha256(path.read_bytes()).hexdigest()) for name, path, *_ in listing]
    return hashlib.sha256(ascii(contents).encode()).hexdigest()[:12]
