"""The rules in .gitignore files, which apply whether or not git is installed or the folder is a repository.

pathspec lets `!folder/` bring back every file in that folder, which git does not, so it could copy a private file.
"""

import fnmatch
import os
import re
from collections.abc import Sequence
from pathlib import Path

from attrs import frozen

from hab.files.text import decode

#: `.habignore` comes last, so `!dist/` there brings back what git ignores.
_FILES = (".git/info/exclude", ".gitignore", ".habignore")
_TOKEN = re.compile(r"(?<![^/])\*\*(?:/|$)|\*+|\[[!^]?.[^\]]*\]|\\?.")
_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}


@frozen
class Rule:
    """One line. `pattern` matches a whole path below `base`."""

    base: Path
    pattern: re.Pattern[str]
    ignores: bool
    is_for_folders: bool


def rules_in(folder: Path) -> list[Rule]:
    files = (folder / name for name in _FILES)
    lines = (line for file in files if file.is_file() for line in decode(file.read_bytes()).split("\n"))
    return [_rule(folder, re.sub(r"(?<!\\) +$", "", line)) for line in lines if line.strip() and line[0] != "#"]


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
    for rule in reversed(rules):
        name = str(path)[len(str(rule.base)) :].lstrip("/")
        if (is_folder or not rule.is_for_folders) and rule.pattern.fullmatch(name):
            return rule.ignores
    return False


def _rule(base: Path, line: str) -> Rule:
    glob = line.removeprefix("!").removesuffix("/")
    glob = glob.removeprefix("/") if "/" in glob else f"**/{glob}"
    return Rule(base, re.compile(_TOKEN.sub(_translate, glob), re.DOTALL), line[0] != "!", line.endswith("/"))


def _translate(found: re.Match[str]) -> str:
    token = found[0]
    if token == "**" and found.string[: found.start()].endswith("/") and found.end() == len(found.string):
        return ".+"
    if token[0] == "[" and len(token) > 1:
        return "(?!/)" + fnmatch.translate(re.sub(r"^\[\^", "[!", token))[:-2]  # Without its end anchor.
    return _WILDCARDS.get(token if token == "**/" else token[0]) or re.escape(token[-1])
