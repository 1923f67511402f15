"""Building blocks for commands: headings in `hab --help`, and shared options."""

import fnmatch
import functools
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any, Self

import click
from attrs import evolve, field, frozen

from hab.api import FLAGS, RunOptions, as_dict, default_suite
from hab.errors import HabError, unknown
from hab.files import read_text
from hab.options import configure
from hab.plugins import registry
from hab.record.ledger import Run
from hab.suites import Listing, Selection, Suite

__all__ = ["Choice", "Heading", "choose_tasks", "env_file_option", "pairs_option", "runs_argument", "under"]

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


@frozen(kw_only=True)
class Choice:
    """Which tasks to use. A run stores this value, and `choose_tasks` passes it to a command."""

    suite_name: str = field(factory=default_suite)
    selection: Selection = Selection()
    globs: tuple[str, ...] = ()
    limit: int | None = None

    @classmethod
    def of(cls, options: RunOptions) -> Self:
        suite_options = {key: str(value) for key, value in options.suite_options.items()}
        selection = Selection(sources=tuple(dict.fromkeys(options.source)), index=options.index, options=suite_options)
        return cls(suite_name=options.suite, selection=selection, globs=options.task, limit=options.limit)

    @property
    def suite(self) -> Suite:
        """The suite, once the user's options have been checked against those that it declares."""
        suite = registry().suite(self.suite_name)
        if suite.options_class:
            configure(suite.options_class, self.selection.options, owner=suite.name, kind="suite")
        return suite

    @property
    def narrowed(self) -> Selection:
        """The selection with `globs` and `limit`, so that a suite can skip the other tasks."""
        return evolve(self.selection, globs=self.globs, limit=None if self.globs else self.limit)

    def listings(self) -> list[Listing]:
        """The chosen tasks."""
        listings = list(self.suite.tasks(self.narrowed))
        if not all(fnmatch.filter([each.id for each in listings], glob) for glob in self.globs):
            listings = list(self.suite.tasks(self.selection))  # So that the error can suggest any task.
        return self.narrow(listings)

    def narrow(self, listings: list[Listing]) -> list[Listing]:
        """Apply `--task` and `--limit`. A pattern that matches nothing is an error."""
        names = [listing.id for listing in listings]
        for glob in self.globs:
            if not fnmatch.filter(names, glob):
                raise unknown("task", glob, names, "`hab tasks` lists them.")
        if self.globs:
            listings = [each for each in listings if any(fnmatch.fnmatchcase(each.id, g) for g in self.globs)]
        if not listings:
            raise HabError(f"The suite {self.suite_name} has no tasks here.", "Check --source and --index.")
        return listings[: self.limit]


class RunFlag(click.Option):
    """The flag for a field of `RunOptions`. That class validates the value."""

    def get_default(self, ctx: click.Context, call: bool = True) -> Any:
        return super().get_default(ctx)  # So that `--help` shows a computed default, and not "(dynamic)".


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
    spellings = filter(None, (flag.short, "--" + name.replace("options", "option").replace("_", "-")))
    # The variables must be set before any other flag is looked at.
    handling = (
        {"callback": load, "is_eager": True, "expose_value": False} if name == "env_file" else {"callback": check}
    )
    return click.option(*spellings, name, cls=RunFlag, **{**flag.for_click, **handling, **changes})


def run_flags(*names: str) -> _Decorator:
    """Add the flags for these fields of `RunOptions`, in this order."""
    return lambda command: functools.reduce(lambda inner, name: run_flag(name)(inner), reversed(names), command)


def pairs_option(flag: str, name: str, help: str) -> _Decorator:
    """A repeatable `KEY=VALUE` option, which the command gets as a dict."""

    def parse(_context: click.Context, _parameter: click.Parameter, pairs: Sequence[str]) -> dict[str, str]:
        try:
            return as_dict(pairs)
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


def _open_runs(_context: click.Context, _parameter: click.Parameter, paths: Sequence[Path]) -> list[Run]:
    return [Run.open(path) for path in {path.resolve(): path for path in paths}.values()]


def load_env_file(path: Path | None) -> None:
    """Set the file's variables that are not set already."""
    if path:
        import io

        import dotenv

        dotenv.load_dotenv(stream=io.StringIO(read_text(path, max_bytes=1 << 20)))


#: One or more run folders, which the command gets as `runs`, without duplicates.
runs_argument: _Decorator = click.argument(
    "runs", nargs=-1, required=True, metavar="RUN...", type=click.Path(path_type=Path), callback=_open_runs
)
#: `--share-restricted`, for a command whose output is meant to be shared.
share_option = run_flag("share_restricted")
#: `--env-file`, which sets the variables that are not set already.
env_file_option = run_flag("env_file")
