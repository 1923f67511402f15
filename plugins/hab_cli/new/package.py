"""Turning the templates into a package's files."""

import importlib.util
import json
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import jinja2

import hab

_TEMPLATES = Path(__file__).parent / "templates"
_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_LONGEST_NAME = 50


def check_name(kind: str, name: str) -> None:
    """Refuse a name that would not make a package, or whose plugin would be ignored once installed."""
    if not _NAME.fullmatch(name) or len(name) > _LONGEST_NAME:
        raise hab.HabError(
            f"{name!r} cannot name a {kind}.",
            f"Use up to {_LONGEST_NAME} lower-case letters, digits and single hyphens, starting with a letter.",
        )
    for plugin in hab.registry().plugins():
        if f"{kind} {name}" in plugin.gives:
            raise hab.HabError(f"{plugin.distribution} already gives the {kind} {name}.", "Choose another name.")
    module = importlib.util.find_spec(_package(name))
    if module and module.origin:
        raise hab.HabError(f"A module named {_package(name)} is installed already.", "Choose another name.")


def render(templates: Sequence[str], name: str, variables: Mapping[str, str]) -> dict[Path, str]:
    """Each file's text by its path in the package. A later template's file replaces an earlier one's."""
    jinja = jinja2.Environment(undefined=jinja2.StrictUndefined, keep_trailing_newline=True)
    jinja.filters["literal"] = lambda text: json.dumps(text, ensure_ascii=False)
    class_name = "".join(word.capitalize() for word in re.split("[-_]", name))
    files = {}
    for folder in (_TEMPLATES / template for template in templates):
        for source in sorted(folder.rglob("*")):
            if source.is_file() and "__pycache__" not in source.parts:
                path = source.relative_to(folder).as_posix().removesuffix(".jinja")
                files[Path(path.replace("__package__", _package(name)))] = jinja.from_string(
                    source.read_text(encoding="utf-8")
                ).render(name=name, package=_package(name), class_name=class_name, **variables)
    return files


def write_new(root: Path, files: Mapping[Path, str]) -> list[Path]:
    """Write all the files under `root`, or none if any exists."""
    if taken := [path for path in files if os.path.lexists(root / path)]:
        raise hab.HabError(f"{root / taken[0]} exists, and nothing is overwritten.", "Choose another --out.")
    written: list[Path] = []
    try:
        for path, text in files.items():
            (root / path).parent.mkdir(parents=True, exist_ok=True)
            with (root / path).open("x", encoding="utf-8") as file:
                written.append(root / path)
                file.write(text)
    except OSError as error:
        for path in written:
            path.unlink()
        raise hab.HabError(f"Cannot write in {root}: {error.strerror}.", "Choose another --out.") from error
    return written


def _package(name: str) -> str:
    return "hab_" + name.replace("-", "_")
