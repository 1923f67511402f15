"""The run's own copy of each file that an agent's option names, so that a variant cannot change mid-run."""

import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import attrs

import hab
from hab.files import build_folder
from hab.options import takes_path
from hab_engine.plan import Agent, KeptFile
from hab_models import SETTINGS

_FOLDER = "options"
_NOT_HASHED = ".source"
_MAX_BYTES = 256 << 20
_CREDENTIAL = re.compile(r"key|secret|credential|token|passw|\benv\b|\.pem$", re.IGNORECASE)


def keep_files(agent: Agent, run: Path, inputs: Sequence[Path] = ()) -> Agent:
    """Copy the files into the run. A file that is huge or may hold a key stays where it is, pinned by its hash.

    `inputs` are the run's sources and index. They hold gold and patients' notes, so a folder's copy leaves them out.
    """
    options, files = dict(agent.options), dict(agent.files)
    harness = agent.harness_class()
    for option, given in agent.options.items():
        value = json.dumps(given) if isinstance(given, list) else given
        if option in SETTINGS or option in files or not isinstance(value, str):
            continue
        with tempfile.TemporaryDirectory(dir=run, prefix=".option-") as scratch:
            folder = Path(scratch)
            is_huge = os.path.isfile(value) and Path(value).stat().st_size > _MAX_BYTES  # noqa: PTH113
            copy = None if is_huge else harness.keep_file(option, value, folder)
            if copy and copy.is_dir():
                _remove_inputs(Path(value).expanduser().resolve(), copy, inputs)
            if is_huge or (copy and _may_hold_key(option, folder, copy)):
                files[option] = KeptFile(str(Path(value).absolute()), _hash(Path(value)))
            elif copy:
                sha256 = _hash(folder)
                # A harness that overrides `keep_file` has also copied whatever the file depends on.
                is_own = any("keep_file" in vars(each) for each in harness.__mro__ if each is not hab.Harness)
                source = None if is_own else str(Path(value).absolute())
                files[option] = KeptFile(f"{_FOLDER}/{sha256[:16]}/{copy.relative_to(folder)}", sha256, source)
                shutil.copytree(folder, run / _FOLDER / sha256[:16], dirs_exist_ok=True)
            elif value is given and takes_path(harness, option):
                options[option] = str(Path(value).absolute())
    return attrs.evolve(agent, options=options, files=files, run=run.absolute())


def _remove_inputs(original: Path, copy: Path, inputs: Sequence[Path]) -> None:
    for path in (each.resolve() for each in inputs):
        if path == original:
            raise hab.HabError(f"{original} is the tasks' source, so an agent may not read it.", "Keep the two apart.")
        if path.is_relative_to(original) and (copied := copy / path.relative_to(original)).exists():
            shutil.rmtree(copied) if copied.is_dir() else copied.unlink()


def copy_files(agents: Sequence[Agent], source: Path, target: Path) -> tuple[Agent, ...]:
    """The agents, with the files that were kept for them in `source` now in `target`."""
    for kept in (kept for agent in agents for kept in agent.files.values() if not Path(kept.path).is_absolute()):
        if not (folder := target.joinpath(*Path(kept.path).parts[:2])).exists():
            with build_folder(folder) as draft:
                shutil.copytree(source / folder.relative_to(target), draft, dirs_exist_ok=True)
    return tuple(attrs.evolve(agent, run=target.absolute()) for agent in agents)


def check_files(agent: Agent) -> None:
    for option, kept in agent.files.items():
        path = Path(kept.path)
        whole = path if path.is_absolute() else agent.run.joinpath(*path.parts[:2])
        if not whole.exists() or _hash(whole) != kept.sha256:
            raise hab.HabError(
                f"{agent.run / path}, which the option {option} names, has changed since the run began.",
                "Attempts under two settings cannot be pooled. Restore it, or start a new run.",
            )


def _files(path: Path) -> list[Path]:
    found = (each for each in path.rglob("*") if each.is_file() and "__pycache__" not in each.parts)
    return sorted(each for each in found if each != path / _NOT_HASHED) if path.is_dir() else [path]


def _hash(path: Path) -> str:
    """The hash of a single file does not depend on its name."""
    digest, files = hashlib.sha256(), _files(path)
    for each in files:
        with each.open("rb") as file:
            name = each.relative_to(path).as_posix() if len(files) > 1 else ""
            digest.update(f"{name}\0{hashlib.file_digest(file, 'sha256').hexdigest()}\n".encode())
    return digest.hexdigest()


def _may_hold_key(option: str, folder: Path, copy: Path) -> bool:
    files = _files(folder)
    is_named_so = _CREDENTIAL.search(option) or (files == [copy] and _CREDENTIAL.search(copy.name))
    return bool(is_named_so) or any(hab.redact(data) != data for data in map(Path.read_bytes, files))
