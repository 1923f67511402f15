"""Reading what a Python agent needs from its requirements, project and lock files, without running any of them.

The installer is never shown the folder: to learn a project's dependencies it would run the project's build code.
"""

import re
import shlex
import tomllib
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from attrs import frozen
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

import hab
from hab.files import read_text
from hab.files.text import place
from hab.terminal import warn

_LOCKS = ("uv.lock", "poetry.lock", "pdm.lock", "pylock.toml")
_OPTION = re.compile(r"(-[a-z]|--[a-z-]+)[ =]*(.*)")
#: These say where wheels are. The others concern building, which never happens.
_INDEX_OPTIONS = ("-i", "--index-url", "--extra-index-url", "--no-index")
_LOCAL = re.compile(r"(?:[\w.-]+(\[.*\])? *@ *(?=file:|\.))?(?:file:(?://)?)?(.*?)(\[.*\])? *(?:;.*|#egg=.*)?")
_WHEEL_FIX = "Build it with `pip wheel --no-deps`, put the wheel in the folder, and list that file's path."


@frozen
class Project:
    """A package whose code is in the agent's folder. It is imported from there, as an editable install is."""

    name: str
    version: str
    #: Folders for `sys.path`, relative to the agent's.
    paths: tuple[str, ...]
    scripts: hab.Json


class Requirements:
    """`lines` and `constraints` are in pip's format. `wheels` are the files in the folder that they need."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._seen: set[object] = set()
        self._sources: dict[str, Any] = {}
        self.lines: list[str] = []
        self.constraints: list[str] = []
        self.wheels: list[Path] = []
        self.projects: dict[Path, Project] = {}
        try:
            if (self._root / "requirements.txt").is_file():
                self._read_file(self._root / "requirements.txt", self.lines)
            if (self._root / "pyproject.toml").is_file():
                self._read_project(self._root, ())
            for name in _LOCKS:
                self.constraints += _pins(self._toml(self._root / name))
        except (TypeError, AttributeError, LookupError) as error:
            cause = f"A pyproject.toml or lock file in {root.name} has an unexpected shape ({error!r})."
            raise hab.HabError(cause, "Fix it, or list the packages in requirements.txt instead.") from error

    @property
    def has_packages(self) -> bool:
        return any(not line.startswith("-") for line in self.lines)

    def _read_file(self, file: Path, into: list[str]) -> None:
        if not self._is_new(file, into is self.lines):
            return
        text = ""
        for number, line in enumerate([*read_text(file, max_bytes=16 << 20).split("\n"), ""], 1):
            text += re.sub(r"(^|\s)#.*", "", line).rstrip()
            if text.endswith("\\"):
                text = text[:-1]
            elif text:
                self._read_line(" ".join(text.split()), file, place(self._name(file), number), into)
                text = ""

    def _read_line(self, text: str, file: Path, where: str, into: list[str]) -> None:
        option, value = found.groups() if (found := _OPTION.fullmatch(text)) else ("", text)
        if option in ("-r", "--requirement", "-c", "--constraint"):
            other = self._inside(file.parent / value.strip("\"'"), where)
            self._read_file(other, into if option in ("-r", "--requirement") else self.constraints)
        elif option in ("-f", "--find-links") and "://" not in value:
            self.wheels += sorted(self._inside(file.parent / value, where).glob("*.whl"))
        elif option in (*_INDEX_OPTIONS, "-f", "--find-links"):
            self.lines.append(text)
        elif option in ("", "-e", "--editable"):
            self._require(value, self._root, where, into)

    def _require(self, text: str, base: Path, where: str, into: list[str]) -> None:
        """Add one requirement: a name with its versions, a wheel, or a project in the folder."""
        spec, *hashes = re.split(r" (?=--hash)", text)
        if (url := re.search(r"(?<![\w+])(?!file:)[\w+]+://\S+", spec)) is not None:
            if not (url[0].startswith("http") and urlsplit(url[0]).path.endswith(".whl")):
                raise hab.HabError(f"{where}: {spec} is source code, and building it would run it here.", _WHEEL_FIX)
        elif re.match(r"[./~]|file:|[^;]*(/|@|\.(whl|zip|gz)\b)", spec):
            local = _LOCAL.fullmatch(spec.strip("\"'"))
            assert local
            return self._require_local(base / local[2], local[1] or local[3] or "", where)
        else:
            try:
                wanted = Requirement(spec)
            except InvalidRequirement as error:
                cause = f"{where}: {spec!r} is not a requirement ({str(error).partition('\n')[0]})."
                raise hab.HabError(cause, "Write it as NAME or NAME==VERSION.") from error
            source = self._sources.get(canonicalize_name(wanted.name)) or {}
            if "path" in source:
                return self._require_local(source["path"], f"[{','.join(sorted(wanted.extras))}]", where)
            if address := source.get("url") or ("git" in source and f"git+https://{source['git'].split('://')[-1]}"):
                return self._require(f"{wanted.name} @ {address}", base, where, into)
        return into.append(" ".join([spec, *hashes]))

    def _require_local(self, path: Path, extras: str, where: str) -> None:
        path = self._inside(path, where)
        if path.is_dir():
            self._read_project(path, re.findall(r"[\w.-]+", extras))
        elif path.suffix == ".whl":
            self.wheels.append(path)
            self.lines.append(f"./{path.name}{extras.removesuffix('[]')}")
        else:
            raise hab.HabError(f"{where}: {path.name} is source code, and building it would run it here.", _WHEEL_FIX)

    def _read_project(self, folder: Path, extras: Collection[str]) -> None:
        if not self._is_new(folder, *extras):
            return
        document, where = self._toml(folder / "pyproject.toml"), self._name(folder / "pyproject.toml")
        project, tool = document.get("project", {}), document.get("tool", {})
        poetry, setuptools = tool.get("poetry", {}), tool.get("setuptools", {})
        about = {"name": "", "version": "0", **poetry, **project}
        places = ["src", setuptools.get("package-dir", {}).get(""), *_searched(setuptools), "."]
        paths = (self._name(self._inside(folder / each, where)) for each in places if each and (folder / each).is_dir())
        scripts = {name: call for name, call in about.get("scripts", {}).items() if isinstance(call, str)}
        self.projects[folder] = Project(about["name"], about["version"], tuple(dict.fromkeys(paths)), scripts)
        self._add_sources(folder, about["name"], tool)

        wanted = [*project.get("dependencies", ()), *(() if "dependencies" in project else _from_poetry(poetry))]
        wanted += [each for extra in extras for each in project.get("optional-dependencies", {}).get(extra, ())]
        for text in wanted:
            self._require(" ".join(text.split()), folder, where, self.lines)
        files = setuptools.get("dynamic", {}).get("dependencies", {}).get("file", ())
        for name in [files] if isinstance(files, str) else files:
            self._read_file(self._inside(folder / name, where), self.lines)
        is_computed = "dependencies" in project.get("dynamic", ()) or (not project and (folder / "setup.py").exists())
        if is_computed and not (wanted or files or (self._root / "requirements.txt").exists()):
            warn(f"{where} lists no dependencies, and no build code is run. List them in requirements.txt.")

    def _add_sources(self, folder: Path, name: str, tool: hab.Json) -> None:
        """A name that the project takes from elsewhere must not be fetched from PyPI, where a stranger may own it."""
        uv = tool.get("uv", {})
        declared = {**tool.get("poetry", {}).get("dependencies", {}), **uv.get("sources", {}), name: {"path": "."}}
        for pattern in uv.get("workspace", {}).get("members", ()):
            for member in folder.glob(f"{pattern}/pyproject.toml") if pattern[:1].isalnum() else ():
                declared[self._toml(member)["project"]["name"]] = {"path": member.parent}
        for key, source in declared.items():
            if key and isinstance(source, dict):
                located = {"path": folder / source["path"]} if "path" in source else source
                # The member of a workspace whose root is elsewhere is outside the folder.
                located = {"path": self._root.parent / key} if source.get("workspace") else located
                self._sources.setdefault(canonicalize_name(key), located)
        indexes = (*uv.get("index", ()), *tool.get("poetry", {}).get("source", ()))
        self.lines += [f"--extra-index-url {shlex.quote(index['url'])}" for index in indexes if "url" in index]

    def _is_new(self, *key: object) -> bool:
        is_new = key not in self._seen
        self._seen.add(key)
        return is_new

    def _inside(self, path: Path, where: str) -> Path:
        if not (found := path.resolve()).is_relative_to(self._root) or not found.exists():
            raise hab.HabError(
                f"{where} needs {path.name}, which is missing, ignored or outside the agent's folder.",
                "Move it into the folder, or give a folder that holds both.",
            )
        return found

    def _name(self, path: Path) -> str:
        return path.relative_to(self._root).as_posix()

    def _toml(self, file: Path) -> hab.Json:
        try:
            return tomllib.loads(read_text(file, max_bytes=16 << 20)) if file.is_file() else {}
        except (ValueError, RecursionError) as error:
            raise hab.HabError(f"{self._name(file)} is not valid TOML: {error}.", "Fix it.") from error


def _searched(setuptools: hab.Json) -> list[str]:
    packages = setuptools.get("packages")
    return list(packages.get("find", {}).get("where", ())) if isinstance(packages, dict) else []


def _pins(lock: hab.Json) -> Iterator[str]:
    """A lock's versions as constraints. A package that it locks at several versions has a marker for each."""
    packages = [each for each in (*lock.get("package", ()), *lock.get("packages", ())) if "version" in each]
    versions = Counter(each["name"] for each in packages)
    for each in packages:
        markers = each.get("resolution-markers") or [each.get("marker") or each.get("markers")]
        if versions[each["name"]] == 1:
            yield f"{each['name']}=={each['version']}"
        else:
            yield from (f"{each['name']}=={each['version']} ; {one}" for one in markers if isinstance(one, str))


def _from_poetry(poetry: hab.Json) -> Iterator[str]:
    """Poetry's own table of dependencies, as requirements."""
    for name, given in poetry.get("dependencies", {}).items():
        table = given if isinstance(given, dict) else {"version": given if isinstance(given, str) else "*"}
        if name != "python" and not table.get("optional"):
            versions = ",".join(filter(None, map(_poetry_range, table.get("version", "*").replace(" ", "").split(","))))
            marker = f" ; {table['markers']}" if "markers" in table else ""
            yield f"{name}[{','.join(table.get('extras', ()))}]{versions}{marker}"


def _poetry_range(text: str) -> str:
    if not (found := re.fullmatch(r"([\^~])(\d+(?:\.\d+)*)(.*)", text)):
        return "" if text == "*" else f"=={text}" if text[:1].isdigit() else text
    parts = found[2].split(".")
    fixed = 2 if found[1] == "~" else next((at for at, part in enumerate(parts, 1) if int(part)), len(parts))
    return f">={found[2]}{found[3]},=={'.'.join(parts[:fixed])}.*"
