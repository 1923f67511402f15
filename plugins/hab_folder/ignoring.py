"""The rules in .gitignore files, which apply whether or not git is installed or the folder is a repository."""

import io
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from hab.files.text import decode

if TYPE_CHECKING:
    from dulwich.ignore import Pattern

#: `.habignore` comes last, so `!dist/` there brings back what git ignores.
_FILES = (".git/info/exclude", ".gitignore", ".habignore")

#: A pattern, and the folder that it is relative to.
type Rule = tuple[Path, Pattern]


def rules_in(folder: Path) -> list[Rule]:
    from dulwich.ignore import IgnoreFilter, read_ignore_patterns

    texts = (decode(file.read_bytes()) for name in _FILES if (file := folder / name).is_file())
    lines = read_ignore_patterns(io.BytesIO("\n".join(texts).encode()))
    return [(folder, pattern) for pattern in IgnoreFilter(lines, path=str(folder)).patterns]


def inherited_rules(folder: Path) -> list[Rule]:
    """Those of the repository around a folder, unless it ignores the folder itself."""
    top = next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), folder)
    rules: list[Rule] = []
    for path in (each for each in reversed((folder, *folder.parents)) if each.is_relative_to(top)):
        if is_ignored(path, True, rules):
            return []
        rules += rules_in(path) if path != folder else ()
    return rules


def is_ignored(path: Path, is_folder: bool, rules: Sequence[Rule]) -> bool:
    """The last rule that matches decides. The caller does not look inside an ignored folder."""
    for base, pattern in reversed(rules):
        if pattern.matches(bytes(path)[len(bytes(base)) :].lstrip(b"/"), is_folder):
            return pattern.is_exclude
    return False
