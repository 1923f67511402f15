"""Options that several commands share, for plugins that add commands."""

import fnmatch
import functools
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import Any

import click
from attrs import evolve, frozen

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
    """The options that choose tasks."""

    suite_name: str = "trial-matching"
    selection: Selection = Selection()
    globs: tuple[str, ...] = ()
    limit: int | None = None

    @property
    def suite(self) -> Suite:
        """The suite, once the user's options have been checked against those that it declares."""
        suite = registry().suite(self.suite_name)
        if suite.options_class:
            configure(suite.options_class, self.selection.options, owner=suite.name, kind="suite")
        return suite

    @property
    def narrowed(self) -> Selection:
        """The selection, with what lets a suite skip the tasks that are not chosen."""
        return evolve(self.selection, globs=self.globs, limit=None if self.globs else self.limit)

    def listings(self) -> list[Listing]:
        """The chosen tasks."""
        listings = list(self.suite.tasks(self.narrowed))
        if not all(fnmatch.filter([each.id for each in listings], glob) for glob in self.globs):
            listings = list(self.suite.tasks(self.selection))  # The error suggests a name from among all.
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


def pairs_option(flag: str, name: str, help: str) -> _Decorator:
    """A repeatable `KEY=VALUE` option, which the command gets as a dict."""

    def parse(_context: click.Context, _parameter: click.Parameter, pairs: Sequence[str]) -> dict[str, str]:
        if not all(pair.find("=") > 0 for pair in pairs):
            raise click.BadParameter("give it as KEY=VALUE.")
        found: dict[str, str] = {}
        for key, _, value in (pair.partition("=") for pair in pairs):
            if found.setdefault(key.strip(), value) != value:
                raise click.BadParameter(f"{key} is given twice, with different values. Give it once.")
        return found

    return click.option(flag, name, multiple=True, metavar="KEY=VALUE", callback=parse, help=help)


def choose_tasks(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options that choose tasks. The command gets them as `choice`."""

    @click.option("--suite", default=Choice().suite_name, show_default=True, metavar="NAME", help="The suite of tasks.")
    @click.option("--source", "sources", multiple=True, metavar="NAME_OR_FOLDER", help="Where the data is. Repeatable.")
    @click.option("--task", "globs", multiple=True, metavar="GLOB", help="Only tasks with such names. Repeatable.")
    @click.option("--index", type=click.Path(dir_okay=False, path_type=Path), help="Index rows to use as the gold.")
    @click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the first N tasks.")
    @pairs_option("--suite-option", "suite_options", "An option of the suite. Repeatable.")
    @functools.wraps(command)
    def with_choice(
        suite: str,
        sources: tuple[str, ...],
        globs: tuple[str, ...],
        index: Path | None,
        limit: int | None,
        suite_options: dict[str, str],
        **others: Any,
    ) -> Any:
        selection = Selection(sources=tuple(dict.fromkeys(sources)), index=index, options=suite_options)
        return command(choice=Choice(suite_name=suite, selection=selection, globs=globs, limit=limit), **others)

    return with_choice


def _open_runs(_context: click.Context, _parameter: click.Parameter, paths: Sequence[Path]) -> list[Run]:
    return [Run.open(path) for path in {path.resolve(): path for path in paths}.values()]


def load_env_file(path: Path | None) -> None:
    """Set the file's variables that are not set already."""
    if path:
        import io

        import dotenv

        dotenv.load_dotenv(stream=io.StringIO(read_text(path, max_bytes=1 << 20)))


#: One or more run folders, which the command gets as `runs`, each once.
runs_argument: _Decorator = click.argument(
    "runs", nargs=-1, required=True, metavar="RUN...", type=click.Path(path_type=Path), callback=_open_runs
)
#: `--share-restricted`, for a command that makes something to pass on.
share_option: _Decorator = click.option(
    "--share-restricted", is_flag=True, help="Also include restricted data: patients' text and names, reviewers' words."
)
#: `--env-file`, which sets the variables that are not set already.
env_file_option: _Decorator = click.option(
    "--env-file",
    type=click.Path(dir_okay=False, path_type=Path),
    callback=lambda _context, _parameter, path: load_env_file(path),
    expose_value=False,
    is_eager=True,
    help="Read variables that are not set yet from this file.",
)
