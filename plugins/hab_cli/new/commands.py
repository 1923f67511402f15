"""The commands under `hab new`."""

import shlex
from collections.abc import Sequence
from pathlib import Path

import click

import hab
from hab.terminal import printable, say

_out_option = click.option(
    "--out", type=click.Path(path_type=Path), metavar="DIR", help="The package's root.  [default: hab-NAME]"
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
    help="An agent loop of your own, or a wrapper of a command-line agent.",
)
@click.option("--install", metavar="npm:PACKAGE|pip:PACKAGE", help="With --kind cli: the agent's pinned package.")
@click.option("--command", metavar="TEXT", help="With --kind cli: the command, which reads the task on standard input.")
def harness(name: str, out: Path | None, kind: str, install: str | None, command: str | None) -> None:
    """Write a package that gives the harness NAME."""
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
    """Write a package that gives the corpus source NAME."""
    _write("source", name, out, ["source"], f"hab tasks --source {name}")


@new.command()
@click.argument("name")
@_out_option
def detector(name: str, out: Path | None) -> None:
    """Write a package that gives the error detector NAME."""
    _write("detector", name, out, ["detector"], f"hab detect RUN --detector {name}")


def _write(kind: str, name: str, out: Path | None, templates: Sequence[str], then: str, **variables: str) -> None:
    from hab_cli.new.package import check_name, render, write_new

    check_name(kind, name)
    root = (out or Path(f"hab-{name}")).expanduser()
    for path in write_new(root, render(["package", *templates], name, {"kind": kind, **variables})):
        click.echo(printable(str(path)))
    say(f"Next, where hab is installed: pip install -e {shlex.quote(str(root.absolute()))} && {then}")
