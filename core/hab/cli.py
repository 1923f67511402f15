"""Building blocks for commands: headings in `hab --help`, and shared options."""

import functools
from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

import click

from hab.api import FLAGS, RunOptions, as_dict
from hab.choice import Choice
from hab.files import read_text
from hab.record.ledger import Run
from hab.where import Where

__all__ = [
    "Choice",
    "Heading",
    "choose_tasks",
    "env_file_option",
    "pairs_option",
    "runs_argument",
    "under",
    "where_option",
]

type _Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Heading(StrEnum):
    """The headings of `hab --help`, in order."""

    RUN = "Run agents"
    RESULTS = "Read results"
    ERRORS = "Find where agents go wrong"
    EXPORT = "Export traces"
    TASKS = "Prepare tasks"
    LABELS = "Check labels and judges"
    SETUP = "Set up and extend"


def under(heading: str, *commands: click.Command) -> list[click.Command]:
    """Return the commands, marked to be listed under a `Heading` of `hab --help`, or under a new heading."""
    for command in commands:
        vars(command)["heading"] = heading
    return list(commands)


class RunFlag(click.Option):
    """The flag for a field of `RunOptions`. That class validates the value."""

    def get_default(self, ctx: click.Context, call: bool = True) -> Any:
        return super().get_default(ctx)  # So that `--help` shows a computed default, and not "(dynamic)".


def flag_name(name: str) -> str:
    """The flag that stands for an argument, such as `--judge-option` for `judge_options`."""
    return "--" + name.replace("options", "option").replace("_", "-")


def run_flag(name: str, **changes: Any) -> _Decorator:
    """Add the flag for this field of `RunOptions`. `changes` replace arguments of `click.option`, such as `help`."""

    def check(_context: click.Context, _parameter: click.Parameter, value: object) -> object:
        if problem := RunOptions.problem(name, value):
            # Text is not repeated, since it may hold a key.
            raise click.BadParameter(
                f"{value} is out of range. {problem}" if isinstance(value, int | float) else problem
            )
        return value

    def load(_context: click.Context, _parameter: click.Parameter, path: Path | None) -> None:
        load_env_file(path)

    flag = FLAGS[name]
    spellings = filter(None, (flag.short, flag_name(name)))
    # The variables must be set before any other flag is looked at.
    handling = (
        {"callback": load, "is_eager": True, "expose_value": False} if name == "env_file" else {"callback": check}
    )
    return click.option(*spellings, name, cls=RunFlag, **{**flag.for_click, **handling, **changes})


def run_flags(*names: str) -> _Decorator:
    """Add the flags for these fields of `RunOptions`, in this order."""
    return lambda command: functools.reduce(lambda inner, name: run_flag(name)(inner), reversed(names), command)


def pairs_option(flag: str, name: str, help: str, read: Callable[[Any], Mapping[str, Any]] = as_dict) -> _Decorator:
    """A repeatable `KEY=VALUE` option, which the command gets as a dict."""

    def parse(_context: click.Context, _parameter: click.Parameter, pairs: Sequence[str]) -> Mapping[str, Any]:
        try:
            return read(pairs)
        except ValueError as error:
            raise click.BadParameter(f"{error}.") from error

    return click.option(flag, name, multiple=True, metavar="KEY=VALUE", callback=parse, help=help)


def choose_tasks(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the flags of `hab run` that choose tasks. The command gets them as `choice`."""
    names = [name for name, flag in FLAGS.items() if flag.group == FLAGS["suite"].group]

    @run_flags(*names)
    @functools.wraps(command)
    def with_choice(**given: Any) -> Any:
        options = RunOptions(**{name: given.pop(name) for name in names})
        return command(choice=Choice.of(options), **given)

    return with_choice


def where_option(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `--where` and `--test-fraction`. The command gets them as `where`, a `Where`."""

    @run_flags("where", "test_fraction")
    @functools.wraps(command)
    def with_where(*arguments: Any, where: Sequence[str], test_fraction: float | None, **given: Any) -> Any:
        return command(*arguments, where=Where.of(where, test_fraction), **given)

    return with_where


def _runs_argument(*, results: bool) -> _Decorator:
    def open_all(_context: click.Context, _parameter: click.Parameter, paths: Sequence[Path]) -> list[Run]:
        return [Run.open(path, results=results) for path in {path.resolve(): path for path in paths}.values()]

    kind = click.Path(path_type=Path)
    return click.argument("runs", nargs=-1, required=True, metavar="RUN...", type=kind, callback=open_all)


def load_env_file(path: Path | None) -> None:
    """Set the file's variables that are not set already."""
    if path:
        import io

        import dotenv

        dotenv.load_dotenv(stream=io.StringIO(read_text(path, max_bytes=1 << 20)))


#: One or more run folders, which the command gets as `runs`, without duplicates.
runs_argument = _runs_argument(results=False)
#: The same for a command that needs no trajectory, and so also reads folders of published results.
results_argument = _runs_argument(results=True)
#: `--share-restricted`, for a command whose output is meant to be shared.
share_option = run_flag("share_restricted")
#: `--env-file`, which sets the variables that are not set already.
env_file_option = run_flag("env_file")
