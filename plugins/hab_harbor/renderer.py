"""Writing a case as a Harbor task directory, whose bytes are the same on every machine."""

import json
import re
import shlex
import tarfile
from collections.abc import Collection, Mapping
from pathlib import Path, PurePosixPath

import hab

BASE_IMAGE = "python:3.12-slim-bookworm"
DATA_ARCHIVE = "data.tar"
DATA_FOLDER = "/workspace/data"
_COPIED = f"/tmp/{DATA_ARCHIVE}"
#: Daytona's and Modal's SDKs upload only the files that COPY names, so the shorter form with ADD would fail there.
COPY_DATA = f"COPY {DATA_ARCHIVE} {_COPIED}\nRUN tar -xf {_COPIED} -C {DATA_FOLDER} && rm {_COPIED}"
#: The form that stored tasks from the first release have.
ADD_DATA = f"ADD {DATA_ARCHIVE} {DATA_FOLDER}/"
COPY_TESTS = "COPY . /tests/"

_RESERVED = {"test.sh", "Dockerfile", "docker-compose.yaml", ".dockerignore"}
_PLAIN_PATH = re.compile(r"(/\w[\w.+-]*){2,}", re.ASCII)
REQUIREMENT = re.compile(r"\w[\w.,\[\]<>=!~*+-]*", re.ASCII)
_UNVERIFIED = "echo 'This task is graded by hab on the host, so there is no reward here.' >&2\nexit 1"
_BLOCK = 512
_MTIME = 946684800  # 2000-01-01, the same for every file and late enough for any tool to accept.
_UNSAFE = re.compile(r"(^|/)\.{0,2}(/|$)|[\x00-\x1f\x7f\\\ud800-\udfff]|[^/]{256}")


class HarborRenderer(hab.Renderer):
    """Writes a sealed task: the agent has no network, and the verifier has a sandbox of its own."""

    name = "harbor"

    def render(self, case: hab.Case, folder: Path) -> None:
        _check(case)
        files = {
            "task.toml": _config(case).encode(),
            "instruction.md": case.instruction.encode(),
            "environment/Dockerfile": _dockerfile(case).encode(),
            "solution/answer": case.solution,
            "tests/Dockerfile": f"FROM {BASE_IMAGE}\n{COPY_TESTS}\n".encode(),
            **{f"tests/{name}": data for name, data in case.private.items()},
        }
        solve = "cp"
        if case.solution_script:
            files["solution/solve.py"], solve = case.solution_script.encode(), "python3 /solution/solve.py"
        scripts = {
            "solution/solve.sh": f"{solve} /solution/answer {case.answer_path}",
            "tests/test.sh": _verify(case.verifier, case.answer_path) if case.verifier else _UNVERIFIED,
        }
        for parent in {name.rpartition("/")[0] for name in files}:
            (folder / parent).mkdir(parents=True, exist_ok=True)
        for name, data in files.items():
            (folder / name).write_bytes(data)
        for name, script in scripts.items():
            (folder / name).write_bytes(f"#!/bin/bash\n{script}\n".encode())
            (folder / name).chmod(0o755)
        write_archive(folder / "environment" / DATA_ARCHIVE, case.inputs)


def _check(case: hab.Case) -> None:
    def refuse(problem: str, fix: str) -> hab.HabError:
        return hab.HabError(f"The task {case.id} {problem}.", fix)

    if reserved := _RESERVED & {*_check_names(case.private), *case.private}:
        raise refuse(f"has a private file named {min(reserved)}, which Harbor reads", "Rename it.")
    if case.verifier and case.verifier not in case.private:
        raise refuse(f"names the verifier {case.verifier!r}, which is not among its private files", "Add it.")
    if not _PLAIN_PATH.fullmatch(case.answer_path) or case.answer_path.startswith((f"{DATA_FOLDER}/", "/tests/")):
        raise refuse(f"cannot take its answer at {case.answer_path!r}", "Use a file in /workspace/submission/.")
    if invalid := [package for package in case.packages if not REQUIREMENT.fullmatch(package)]:
        raise refuse(f"asks for the package {invalid[0]!r}", "Write it as NAME==VERSION.")
    if "hab" in case.metadata:
        raise refuse("has the metadata key 'hab', which is reserved", "Rename it.")


def _verify(script: str, answer_path: str) -> str:
    return shlex.join(["exec", "python3", f"/tests/{script}", answer_path, "/logs/verifier"])


def _dockerfile(case: hab.Case) -> str:
    """The data comes last, so that the images of a suite's tasks share every other layer."""
    lines = [f"FROM {BASE_IMAGE}", "WORKDIR /workspace"]
    if case.packages:
        lines.append(f"RUN pip install --no-cache-dir {shlex.join(case.packages)}")
    lines.append(f"RUN mkdir -p {DATA_FOLDER} {PurePosixPath(case.answer_path).parent}")
    if case.inputs:
        lines.append(COPY_DATA)
    return "\n".join(lines) + "\n"


def _config(case: hab.Case) -> str:
    machine = {"network_mode": "no-network", "cpus": case.cpus, "memory_mb": case.memory_mb}
    tables: dict[str, hab.Json] = {
        "metadata": dict(sorted(case.metadata.items())),
        "metadata.hab": {
            "id": case.id,
            "suite": case.suite,
            "answer_path": case.answer_path,
            "verifier": bool(case.verifier),
            "packages": case.packages,
        },
        "agent": {"timeout_sec": float(case.timeout_sec)},
        "environment": {**machine, "workdir": "/workspace"},
        # A verifier that shared the agent's sandbox would run whatever the agent had left there.
        "verifier": {"timeout_sec": float(case.verifier_timeout_sec), "environment_mode": "separate"},
        "verifier.environment": machine,
    }
    lines = _pairs({"schema_version": "1.4", "artifacts": [case.answer_path]})
    for title, table in tables.items():
        lines += ["", f"[{title}]", *_pairs(table)]
    return "\n".join(lines) + "\n"


# TOML is written here because a library's layout may change between versions, and with it every task's hash.
def _pairs(table: hab.Json) -> list[str]:
    return [
        f"{key if key.isascii() and key.isidentifier() else _toml(key)} = {_toml(value)}"
        for key, value in table.items()
        if value is not None
    ]


def _toml(value: object) -> str:
    match value:
        case float():
            return repr(float(value))
        case str() | int():
            return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
        case list() | tuple():
            return f"[{', '.join(map(_toml, value))}]"
        case Mapping():
            return f"{{{', '.join(_pairs(dict(sorted(value.items()))))}}}"
    raise hab.HabError(f"A task's metadata cannot hold {value!r}.", "Use text, numbers, booleans and lists of them.")


def _check_names(names: Collection[str]) -> set[str]:
    """Refuse a name that could leave its folder or cannot be a file there. Returns the folders that the names imply."""
    folders: set[str] = set()
    for name in names:
        if _UNSAFE.search(name):
            raise hab.HabError(f"A task cannot hold a file named {name!r}.", "Give a plain relative path.")
        while (name := name.rpartition("/")[0]) and name not in folders:
            folders.add(name)
    if both := folders.intersection(names):
        raise hab.HabError(f"A task cannot have both a file and a folder named {min(both)!r}.", "Rename one.")
    return folders


def write_archive(path: Path, files: Mapping[str, bytes]) -> None:
    """Write a tar archive that depends only on names and contents. Members are sorted, so their order leaks nothing."""
    parts = [_header(folder, 0, tarfile.DIRTYPE) for folder in sorted(_check_names(files))]
    for name in sorted(files):
        data = files[name]
        parts += (_file_header(name, len(data)), data, bytes(-len(data) % _BLOCK))
    with path.open("wb", buffering=1 << 20) as archive:
        archive.writelines([*parts, bytes(2 * _BLOCK)])


def _header(name: str, size: int, kind: bytes) -> bytes:
    member = tarfile.TarInfo(name)
    member.size, member.type, member.mtime = size, kind, _MTIME
    member.mode = 0o755 if kind == tarfile.DIRTYPE else 0o644
    return member.tobuf(tarfile.PAX_FORMAT, "utf-8")


_BLANK = _header("", 0, tarfile.REGTYPE)
_BLANK_SUM = int(_BLANK[148:154], 8) - sum(_BLANK[124:135])


def _file_header(name: str, size: int) -> bytes:
    """The same bytes as `_header`, many times faster: patch the name, size and checksum into a blank header."""
    if len(name) > 100 or not name.isascii() or size >= 8**11:
        return _header(name, size, tarfile.REGTYPE)
    label, length = name.encode(), b"%011o" % size
    checksum = b"%06o" % (_BLANK_SUM + sum(label) + sum(length))
    return b"".join((label, _BLANK[len(label) : 124], length, _BLANK[135:148], checksum, _BLANK[154:]))
