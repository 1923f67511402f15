"""The run's copy of an agent's folder. It holds no key, no installed package, and no gold from a task or a run."""

import os
import re
import shutil
from collections import Counter
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import hab
from hab.files import home, read_text
from hab.files.text import place
from hab.terminal import listed, warn_once
from hab_folder.ignoring import Rule, inherited_rules, is_ignored, rules_in
from hab_folder.results import holds_tasks, is_result

MAX_BYTES, MAX_FILES = 100 << 20, 10_000
_GENERATED = re.compile(r"\.(git|hg|svn|DS_Store)|node_modules|__pycache__|.*\.(pyc|egg-info)")
_SECRET = re.compile(
    r"\.env([._-].*)?|.*\.env|\.(envrc|flaskenv|dev\.vars|netrc|npmrc|pypirc|pgpass|git-credentials|ssh|aws|azure|kube)"
    r"|.*\.(pem|key|p12|pfx)|id_(rsa|ecdsa|ed25519)|\.?(credentials|secrets?)(\.(json|toml|ya?ml|txt|ini))?",
    re.IGNORECASE,
)
#: A folder with one of these is a virtual environment or a cache.
_MARKERS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")
#: Keys that are known by their form. A placeholder such as sk-xxxx... lacks a digit or a capital.
_KEY = re.compile(
    rb"(?<![\w+/-])(?:sk-|ghp_|github_pat_|hf_|gsk_|AIza)(?=[\w-]{0,99}\d)(?=[\w-]{0,99}[A-Z])[\w-]{32}"
    rb"|(?<![\w+/-])A[KS]IA(?=[A-Z]{0,15}\d)[A-Z2-7]{16}(?<!EXAMPLE)(?![\w+/-])"  # An AWS key's id, beside its secret
    rb"|(?<![\w+/-])1//0[\w-]{40}"  # The refresh token of a Google login
    rb"|-----BEGIN [A-Z ]*PRIVATE KEY-----(?:\s|\\n)+[\w+/]{32}"
    rb"|(?:index-url|find-links)[ =]+https?://[^\s/:@]+:[^\s/@$]+@"
)


def copy_folder(source: Path, target: Path) -> None:
    """Raises `HabError` if the folder is too large or a file holds a key."""
    listing = _Listing(source)
    if not listing.files:
        raise hab.HabError(f"{source} has no file that is not ignored.", "Give the folder that holds the agent's code.")
    for folder in listing.folders:
        (target / folder).mkdir(parents=True, exist_ok=True)
    for name, path in listing.files.items():
        (target / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / name)
        _refuse_key((target / name).read_bytes(), path)
    for reason, names in (
        ("may hold keys", listing.secrets),
        ("are hab's results, which may hold answers", listing.results),
        ("link to what is not copied", listing.lost_links),
    ):
        if names:
            warn_once(f"Left out of the copy of {source.name}, since such files {reason}: {listed(names)}")


class _Listing:
    """`files` maps each path in the copy to its original. A link becomes a copy of what it points to."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._bytes: Counter[str] = Counter()
        self._links: list[Path] = []
        self.files: dict[Path, Path] = {}
        self.folders: list[Path] = []
        self.secrets: list[str] = []
        self.results: list[str] = []
        self.lost_links: list[str] = []
        lines = read_text(own, max_bytes=16 << 20).splitlines() if (own := root / ".habignore").is_file() else ()
        #: A result is copied only if its whole path is asked for, since a pattern may match it by accident.
        self._asked_for = [root / line[1:].strip("/ ") for line in lines if line.startswith("!")]
        self._walk(root, inherited_rules(root))
        plain = list(self.files.values())
        for link in self._links:
            target = Path(os.path.realpath(link))
            found = [path for path in plain if path.is_relative_to(target)] if target.is_relative_to(root) else []
            for path in found:
                self._add(link / path.relative_to(target), path)
            if not found:
                self.lost_links.append(str(link.relative_to(root)))

    def _walk(self, folder: Path, rules: Sequence[Rule]) -> None:
        rules = [*rules, *rules_in(folder)]
        for path in sorted(folder.iterdir()):
            is_folder, name = path.is_dir(), path.relative_to(self._root)
            if _GENERATED.fullmatch(path.name) or (is_folder and _is_marked(path)):
                continue
            if is_ignored(path, is_folder, rules):
                # An agent may write into an ignored folder, such as logs/, without making it first.
                self.folders += [name] if is_folder else []
            elif _SECRET.fullmatch(path.name):
                self.secrets.append(str(name))
            elif path.is_symlink():
                self._links.append(path)
            elif path not in self._asked_for and is_result(path):
                self.results.append(str(name))
            elif is_folder:
                # Only an empty one is listed: one that holds runs alone would make the copy differ after the first run.
                self.folders += [] if any(path.iterdir()) else [name]
                self._walk(path, rules)
            elif path.is_file():
                self._add(path, path)

    def _add(self, path: Path, original: Path) -> None:
        name = path.relative_to(self._root)
        self.files[name] = original
        self._bytes[name.parts[0]] += original.stat().st_size
        if len(self.files) > MAX_FILES:
            limit, sizes = f"{MAX_FILES:,} files", Counter(each.parts[0] for each in self.files)
        elif self._bytes.total() > MAX_BYTES:
            limit, sizes = f"{MAX_BYTES >> 20} MiB", self._bytes
        else:
            return
        raise hab.HabError(
            f"{self._root} is over the limit of {limit}. Its largest part is {sizes.most_common(1)[0][0]}.",
            "List what the agent does not need in a .gitignore or .habignore there.",
        )


def _is_marked(folder: Path) -> bool:
    is_generated = any(os.path.lexists(folder / marker) for marker in _MARKERS)
    return is_generated or folder == home().resolve() or holds_tasks(folder)


def _refuse_key(data: bytes, path: Path) -> None:
    redacted = hab.redact(_KEY.sub(b"", data))
    if redacted != data:
        number = next(
            at for at, (a, b) in enumerate(zip_longest(data.split(b"\n"), redacted.split(b"\n")), 1) if a != b
        )
        raise hab.HabError(
            f"{place(path, number)}, holds a key, which would be stored with the run.",
            "Remove the key, or list the file in .habignore. The agent gets its model's key in the usual variable.",
        )
