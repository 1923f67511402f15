"""The host's files and folders that a Harbor task's `docker-compose.yaml` uses."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import yaml
from attrs import frozen

import hab
from hab.files import read_text


@frozen
class HostPath:
    """A file or folder that a service reads or writes, or that holds its variables and so must exist."""

    path: Path
    use: Literal["read", "write", "variables"]


class _Loader(yaml.SafeLoader):
    """Treats a value with a Compose tag, such as `!reset`, as absent."""


_Loader.add_multi_constructor("!", lambda *_: None)


def host_paths(environment: Path) -> list[HostPath]:
    """The relative paths that the compose file in this folder names, if there is one, made absolute."""
    file = environment / "docker-compose.yaml"
    if not file.is_file():
        return []
    try:
        services = (yaml.load(read_text(file), _Loader) or {}).get("services") or {}
        return [
            HostPath(Path(os.path.normpath(environment.absolute() / name)), use)
            for service in services.values()
            for name, use in _paths_of(service or {})
            if not name.startswith(("/", "~")) and "$" not in name and "://" not in name
        ]
    except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError, RecursionError) as error:
        problem = " ".join(str(error).split())
        raise hab.HabError(f"{file} is not a compose file: {problem}.", "Fix it.") from error


def _paths_of(service: dict[str, Any]) -> Iterator[tuple[str, Literal["read", "write", "variables"]]]:
    if build := service.get("build"):
        yield build if isinstance(build, str) else build.get("context", "."), "read"
    files = service.get("env_file") or []
    for file in [files] if isinstance(files, str) else files:
        if isinstance(file, str) or file.get("required", True):
            yield file if isinstance(file, str) else file["path"], "variables"
    for volume in service.get("volumes") or ():
        if isinstance(volume, str):
            source, _, rest = volume.partition(":")
            if source.startswith("."):  # Any other source is a named volume.
                yield source, "read" if "ro" in rest.partition(":")[2].split(",") else "write"
        elif volume.get("type") == "bind":
            yield volume["source"], "read" if volume.get("read_only") else "write"
