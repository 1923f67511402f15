"""A hash of a harness's code, which changes with an edit whether or not its `version` does."""

import dis
import hashlib
import importlib.util
import inspect
import re
import site
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from types import CodeType, FunctionType

from hab.record.variants import short_hash

#: Code and prompts. Other files in a package are likely to be its output.
_SUFFIXES = {".py", ".js", ".mjs", ".ts", ".sh", ".md", ".txt", ".j2", ".jinja", ".yaml", ".yml", ".toml", ".json"}
_IMPORT = re.compile(rb"^[ \t]*(?:from|import)[ \t]+(\w+)", re.MULTILINE)
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
#: The prefix of the name that each bytecode instruction assigns to.
_ASSIGNMENTS = {"STORE_GLOBAL": "", "STORE_DEREF": "", "STORE_ATTR": "."}

#: By an object's id: the object, held so that the id is not reused, and its description.
_first_seen: dict[int, tuple[object, list[str]]] = {}


def code_hash(harness: type, name: str) -> str:
    """It is the same on any machine and in any folder. A name such as `harbor:module:Class` adds that module."""
    parts = [part for module in name.split(":")[1:-1] for part in _own_module(module)]
    for each in harness.__mro__:
        if each.__module__.partition(".")[0] not in ("hab", "typing", "builtins", "abc"):
            parts += _class(each)
    return short_hash(parts)


def _class(cls: type) -> list[str]:
    """A class in a script or a notebook is read from memory, since the file has other code too or does not exist."""
    module = inspect.getmodule(cls)
    file = getattr(module, "__file__", None)
    if not file or cls.__module__ == "__main__":
        return _LoadedCode(cls).parts
    path = Path(file)
    depth = cls.__module__.count(".") + (path.stem == "__init__")
    files = _once(cls, lambda: _files([path, *path.parents][depth], set()))
    return files + (_LoadedCode(cls).parts if "<locals>" in cls.__qualname__ else [])


def _once(key: object, describe: Callable[[], Iterator[str]]) -> list[str]:
    """Describe an object as it was at first use. Later edits do not run, and a list may be a harness's state."""
    if id(key) not in _first_seen:
        _first_seen[id(key)] = key, list(describe())
    return _first_seen[id(key)][1]


def _files(root: Path, seen: set[Path]) -> Iterator[str]:
    """A package or a lone module, and the user's own modules that it imports."""
    if root in seen:
        return
    seen.add(root)
    for path in _sources(root):
        data = path.read_bytes().replace(b"\r\n", b"\n")
        yield f"{path.relative_to(root).as_posix()} {hashlib.sha256(data).hexdigest()}"
        for name in _IMPORT.findall(data) if path.suffix == ".py" else ():
            if found := _find(name.decode()):
                yield from _files(found[1], seen)


def _sources(path: Path) -> Iterator[Path]:
    if path.is_file() and path.suffix in _SUFFIXES:
        yield path
    elif path.is_dir() and not path.name.startswith((".", "node_modules")) and not (path / "attempts.jsonl").exists():
        for each in sorted(path.iterdir()):
            yield from () if each.is_symlink() and each.is_dir() else _sources(each)


def _find(name: str) -> tuple[object, Path] | None:
    """The spec and the path of a top-level module, unless it is a library or a part of hab."""
    with suppress(ImportError, ValueError):
        spec = None if name.partition("_")[0] == "hab" else importlib.util.find_spec(name)
        if spec and spec.origin and spec.has_location and not spec.origin.startswith(_LIBRARIES):
            return spec, Path(spec.origin).parent if spec.submodule_search_locations else Path(spec.origin)
    return None


def _own_module(name: str) -> list[str]:
    found = _find(name.partition(".")[0])
    return _once(found[0], lambda: _files(found[1], set())) if found else []


class _LoadedCode:
    """Describes a class, and the functions, classes and values of its module that it uses."""

    def __init__(self, cls: type) -> None:
        self._module = cls.__module__
        self._seen: set[int] = set()
        #: Names that the code assigns to, which hold its state.
        self._assigned: set[str] = set()
        self._values: list[tuple[str, str]] = []
        self._add("", cls)
        self.parts = [f"{name} {text}" for name, text in self._values if name not in self._assigned]

    def _add(self, name: str, value: object) -> None:
        value = getattr(value, "__func__", None) or (value.fget if isinstance(value, property) else value)
        value = inspect.unwrap(value) if inspect.isroutine(value) else value
        if isinstance(value, str | bytes | int | float | Path | None):
            self._values.append((name, repr(value)))
        elif isinstance(value, list | dict | set):
            self._values += [(name, text) for text in _once(value, lambda: self._items(value))]
        elif isinstance(value, tuple | frozenset):
            for each in value if isinstance(value, tuple) else sorted(value, key=repr):
                self._add(name, each)
        elif isinstance(value, CodeType):
            self._add_code(value)
        elif inspect.ismodule(value):
            self._values += [(name, text) for text in _own_module(value.__name__)]
        elif isinstance(value, type | FunctionType) and id(value) not in self._seen:
            self._seen.add(id(value))
            self._add_definition(value)

    def _items(self, value: list[object] | dict[object, object] | set[object]) -> Iterator[str]:
        if id(value) not in self._seen:
            self._seen.add(id(value))
            start = len(self._values)
            items = value.items() if isinstance(value, dict) else value
            self._add("", frozenset(items) if isinstance(value, set) else tuple(items))
            found, self._values[start:] = self._values[start:], []
            yield from (text for _, text in found)

    def _add_definition(self, value: type | FunctionType) -> None:
        if value.__module__ != self._module:
            self._values += [("", text) for text in (value.__qualname__, *_own_module(value.__module__ or ""))]
        elif isinstance(value, type):
            for name, each in vars(value).items():
                if not name.startswith(("__", "_abc_")) or isinstance(each, FunctionType):
                    self._add(f".{name}", each)
        else:
            self._add("", (value.__code__, value.__defaults__, *(value.__kwdefaults__ or {}).items()))
            for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
                with suppress(ValueError):  # The variable has no value yet.
                    self._add(name, cell.cell_contents)
            for name in dict.fromkeys(_names(value.__code__)):
                if name in value.__globals__:
                    self._add(name, value.__globals__[name])

    def _add_code(self, code: CodeType) -> None:
        self._add("", (code.co_code, code.co_names, code.co_consts))
        for each in dis.get_instructions(code):
            if each.opname in _ASSIGNMENTS:
                self._assigned.add(_ASSIGNMENTS[each.opname] + each.argval)
            elif each.opname == "IMPORT_NAME":
                self._values += [("", text) for text in _own_module(each.argval)]


def _names(code: CodeType) -> Iterator[str]:
    """The globals that a function reads, in the functions within it too."""
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, CodeType) else ()
