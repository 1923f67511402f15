"""Reading a task's Dockerfile for bubblewrap, which accepts only instructions that need no image."""

import posixpath
import re
import shlex
import sys
from pathlib import Path

from attrs import define, field
from harbor.models.task.config import EnvironmentConfig, NetworkMode, TaskOS

from hab.files import read_text
from hab_harbor.renderer import ADD_DATA, BASE_IMAGE, COPY_DATA, DATA_ARCHIVE, DATA_FOLDER, REQUIREMENT
from hab_sandbox.jail import DEFAULT_PATH, is_writable

_HOST_LIKE_IMAGE = re.compile(
    rf"(debian|ubuntu)(:[\w.-]+)?|python:3(\.{sys.version_info.minor}(\.\d+)?)?(-slim[\w-]*)?"
)
_NO_EFFECT = {"LABEL", "MAINTAINER", "EXPOSE", "CMD"}  # Harbor replaces an image's command.
_PLAIN_WORD = re.compile(r"[\w/.][\w/.+-]*")


class NeedsContainer(Exception):
    """The message completes "The task needs a container: "."""

    #: Another way to run the task, as a sentence to follow the advice on containers.
    alternative = ""


class NeedsDefaultNetwork(NeedsContainer):
    """Bubblewrap could only share the host's network, which would expose every server on loopback."""

    alternative = (
        ' If it needs no network, put network_mode = "no-network" in its [environment], '
        "or give --sandbox bubblewrap --sandbox-option offline=true."
    )

    def __str__(self) -> str:
        return "Harbor gives it a network, since its task.toml does not turn that off"


@define
class Recipe:
    """What a Dockerfile asks of a bubblewrap sandbox."""

    workdir: str = "/"
    env: dict[str, str] = field(factory=dict)
    folders: list[str] = field(factory=list)
    packages: list[str] = field(factory=list)
    #: Host files and folders, and where each is copied to. The copies can be changed.
    copies: list[tuple[Path, str]] = field(factory=list)
    #: The archive that appears, read-only, as the data folder.
    data: Path | None = None


def read_recipe(folder: Path, config: EnvironmentConfig) -> Recipe:
    """The sandbox for the Dockerfile in `folder`. Raises `NeedsContainer`."""
    asks_for_network = not omits_network_mode(config) and config.network_mode != NetworkMode.NO_NETWORK
    obstacles = {
        f"it names the image {config.docker_image}": config.docker_image,
        "it has a docker-compose.yaml": (folder / "docker-compose.yaml").exists(),
        "it has a .dockerignore": (folder / ".dockerignore").exists(),
        "it has no Dockerfile": not (folder / "Dockerfile").is_file(),
        "it asks for a network": asks_for_network,
        "it asks for an accelerator": config.gpus or config.tpu,
        "it is for Windows": config.os != TaskOS.LINUX,
    }
    if obstacle := next((text for text, applies in obstacles.items() if applies), None):
        raise NeedsContainer(obstacle)
    recipe = Recipe()
    text = re.sub(r"(?m)^\s*#.*\n?", "", read_text(folder / "Dockerfile")).replace(COPY_DATA, ADD_DATA)
    lines = [line.strip() for line in re.sub(r"\\[ \t]*\n", " ", text).splitlines() if line.strip()]
    for number, line in enumerate(lines):
        try:
            keyword, *words = shlex.split(line)
        except ValueError:
            keyword, words = "", []
        if (keyword.upper() == "FROM") != (number == 0) or not _follow(recipe, folder, keyword.upper(), words):
            raise NeedsContainer(f"its Dockerfile has `{' '.join(line.split())[:80]}`")
    recipe.workdir = config.workdir or recipe.workdir
    for path in (recipe.workdir, *recipe.folders, *(target for _, target in recipe.copies)):
        if not is_writable(path) or (recipe.data and path.startswith(f"{DATA_FOLDER}/")):
            raise NeedsContainer(f"it writes to {path}")
    return recipe


def omits_network_mode(config: EnvironmentConfig) -> bool:
    return "network_mode" not in config.model_fields_set


def _follow(recipe: Recipe, context: Path, keyword: str, words: list[str]) -> bool:
    """Add one instruction to the recipe, if it can be honoured."""

    def inside(path: str) -> str:
        return posixpath.normpath(posixpath.join(recipe.workdir, path))

    match keyword, words:
        case "FROM", [image]:
            return image == BASE_IMAGE or bool(_HOST_LIKE_IMAGE.fullmatch(image))
        case "WORKDIR", [path] if _PLAIN_WORD.fullmatch(path):
            recipe.workdir = inside(path)
            recipe.folders.append(recipe.workdir)
        case "ENV", [_, *_] if all("=" in word for word in words):
            for name, _, value in (word.partition("=") for word in words):
                recipe.env[name] = re.sub(r"\$PATH\b|\$\{PATH\}", recipe.env.get("PATH", DEFAULT_PATH), value)
            return not any("$" in value for value in recipe.env.values())
        case "RUN", ["mkdir", "-p", *paths] if all(map(_PLAIN_WORD.fullmatch, paths)):
            recipe.folders += map(inside, paths)
        case "RUN", ["pip" | "pip3", "install", *arguments]:
            packages = [word for word in arguments if word != "--no-cache-dir"]
            recipe.packages += packages
            return all(map(REQUIREMENT.fullmatch, packages))
        case "ADD", [source, target] if (source, inside(target)) == (DATA_ARCHIVE, DATA_FOLDER):
            recipe.data = context / DATA_ARCHIVE
        case "COPY", [*sources, target] if sources and all(map(_PLAIN_WORD.fullmatch, words)):
            for origin in (context / source.lstrip("/") for source in sources):
                if not origin.exists() or not origin.resolve().is_relative_to(context.resolve()):
                    return False
                into_folder = origin.is_file() and (target.endswith(("/", ".")) or inside(target) in recipe.folders)
                recipe.copies.append((origin, inside(f"{target}/{origin.name}" if into_folder else target)))
        case _:
            return keyword in _NO_EFFECT or (keyword, words) == ("USER", ["root"])
    return True
