"""Choosing tasks: a suite, its sources, and `--where`, `--task` and `--limit`."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Self

from attrs import evolve, field, frozen

from hab.api import RunOptions, default_suite
from hab.conversation import Json
from hab.errors import HabError
from hab.options import configure
from hab.plugins import registry
from hab.record.splits import subject_of
from hab.suites import Listing, Selection, Suite
from hab.tasks import Case, Task
from hab.where import Value, Where, as_values, fits


@frozen
class _Listed:
    """A task as `Where` sees it."""

    listing: Listing
    columns: Json
    is_restricted: bool = False

    def keys(self) -> Iterable[str]:
        return self.columns

    def values(self, key: str) -> tuple[Value, ...]:
        return as_values(self.columns.get(key))

    def aliases(self, key: str) -> Iterable[str]:
        return ()


@frozen(kw_only=True)
class Choice:
    """Which tasks to use. A run stores this value, and `choose_tasks` passes it to a command."""

    suite_name: str = field(factory=default_suite)
    selection: Selection = Selection()
    #: `--task`, which is short for `--where task_id=GLOB`.
    globs: tuple[str, ...] = ()
    where: Where = Where()
    limit: int | None = None

    @classmethod
    def of(cls, options: RunOptions) -> Self:
        suite_options = {key: str(value) for key, value in options.suite_options.items()}
        selection = Selection(sources=tuple(dict.fromkeys(options.source)), index=options.index, options=suite_options)
        where = Where.of(options.where, options.test_fraction)
        return cls(suite_name=options.suite, selection=selection, globs=options.task, where=where, limit=options.limit)

    @property
    def suite(self) -> Suite:
        """The suite, once the user's options have been checked against those that it declares."""
        suite = registry().suite(self.suite_name)
        if suite.options_class:
            configure(suite.options_class, self.selection.options, owner=suite.name, kind="suite")
        return suite

    @property
    def _wanted(self) -> Where:
        return self.where.also(task_id=self.globs)

    @property
    def narrowed(self) -> Selection:
        """The selection with `globs` and `limit`, so that a suite can skip the other tasks."""
        wanted = self._wanted
        return evolve(self.selection, globs=wanted.patterns.get("task_id", ()), limit=None if wanted else self.limit)

    def listings(self) -> list[Listing]:
        """The chosen tasks."""
        listings = list(self.suite.tasks(self.narrowed))
        if not all(any(fits(each.id, glob) for each in listings) for glob in self.narrowed.globs):
            listings = list(self.suite.tasks(self.selection))  # So that the error can suggest any task.
        return self.narrow(listings)

    def narrow(self, listings: Sequence[Listing], tasks: Iterable[Case | Task] | None = None) -> list[Listing]:
        """Apply `--where`, `--task` and `--limit`. Unless `tasks` are given, they are built if a key needs them."""
        if not listings:
            raise HabError(f"The suite {self.suite_name} has no tasks here.", "Check --source and --index.")
        items = [_Listed(each, {**each.facts, "task_id": each.id, "suite": self.suite_name}) for each in listings]
        keys = {"subject" if key == "split" else key for key in self._wanted.patterns}
        if keys.difference(*(item.columns for item in items)):
            found = {each.id: each.metadata for each in tasks or self._cases([each.id for each in listings])}
            items = [_with_metadata(item, found[item.listing.id]) for item in items]
        return [item.listing for item in self._wanted.select(items, "task")][: self.limit]

    def _cases(self, ids: Sequence[str]) -> Iterator[Case | Task]:
        self.suite.fetch(self.selection, ids)
        return self.suite.cases(self.selection, ids)


def _with_metadata(item: _Listed, metadata: Json) -> _Listed:
    return evolve(item, columns={**metadata, **item.columns, "subject": subject_of(item.listing.id, metadata)})
