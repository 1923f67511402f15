"""`hab new`: writes a working plugin package from the templates."""

import importlib.util
import json
import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import click

import hab
from hab.terminal import printable, say

_TEMPLATES = Path(__file__).parent / "templates"
_NAME = re.compile(r"[a-z][a-z0-9]*([-_][a-z0-9]+)*")
_MAX_NAME_CHARS = 50

_out_option = click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="The package's folder. Default: hab-NAME."
)


@click.group()
def new() -> None:
    """Create a plugin package from a template."""


@new.command()
@click.argument("name")
@_out_option
@click.option(
    "--kind",
    type=click.Choice(["loop", "cli"]),
    default="loop",
    show_default=True,
    help="loop: your own agent loop. cli: a wrapper around a command-line agent.",
)
@click.option("--install", metavar="npm:PACKAGE|pip:PACKAGE", help="With --kind cli: the agent's pinned package.")
@click.option("--command", metavar="TEXT", help="With --kind cli: the command, which reads the task on standard input.")
def harness(name: str, out: Path | None, kind: str, install: str | None, command: str | None) -> None:
    """Create a package with the harness NAME."""
    if kind != "cli" and (install or command):
        raise hab.HabError("--install and --command describe a command-line agent.", "Add --kind cli.")
    if bool(install) != bool(command):
        raise hab.HabError("--install and --command go together.", "Give both, or neither for an example.")
    registry, _, requirement = (install or "npm:").partition(":")
    if registry not in ("npm", "pip") or (install and not requirement):
        raise hab.HabError(f"Cannot install {install!r}.", "Write npm:PACKAGE@VERSION or pip:PACKAGE==VERSION.")
    variables = {"registry": registry, "requirement": requirement, "command": command or ""}
    templates = ["harness", "harness-cli"] if kind == "cli" else ["harness"]
    _write("harness", name, out, templates, f"hab run --harness {name} --source sample", **variables)


@new.command()
@click.argument("name")
@_out_option
def source(name: str, out: Path | None) -> None:
    """Create a package with the corpus source NAME."""
    _write("source", name, out, ["source"], f"hab tasks --source {name}")


@new.command()
@click.argument("name")
@_out_option
def detector(name: str, out: Path | None) -> None:
    """Create a package with the error detector NAME."""
    _write("detector", name, out, ["detector"], f"hab detect RUN --detector {name}")


def _write(
    kind: str, name: str, out: Path | None, templates: Sequence[str], next_command: str, **variables: str
) -> None:
    _check_name(kind, name)
    root = (out or Path(f"hab-{name}")).expanduser()
    for path in _write_new(root, _render(["package", *templates], name, {"kind": kind, **variables})):
        click.echo(printable(str(path)))
    say(f"Next, in hab's environment: pip install -e {shlex.quote(str(root.absolute()))} && {next_command}")


def _check_name(kind: str, name: str) -> None:
    """Refuse a name that would not make a package, or whose plugin would be ignored once installed."""
    if not _NAME.fullmatch(name) or len(name) > _MAX_NAME_CHARS:
        raise hab.HabError(
            f"{name!r} is not a valid name for a {kind}.",
            f"Use up to {_MAX_NAME_CHARS} lower-case letters, digits and single hyphens, starting with a letter.",
        )
    for plugin in hab.registry().plugins():
        if f"{kind} {name}" in plugin.gives:
            raise hab.HabError(f"{plugin.distribution} already provides the {kind} {name}.", "Choose another name.")
    module = importlib.util.find_spec(_package(name))
    if module and module.origin:
        raise hab.HabError(f"A module named {_package(name)} is installed already.", "Choose another name.")


def _render(templates: Sequence[str], name: str, variables: Mapping[str, str]) -> dict[Path, str]:
    """Each file's text by its path in the package. A later template overrides an earlier template's file."""
    import jinja2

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


def _write_new(root: Path, files: Mapping[Path, str]) -> list[Path]:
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
