"""Choosing tasks: a suite, its sources, and `--where`, `--task` and `--limit`."""

from collections.abc import Iterable, Sequence
from typing import Self

from attrs import evolve, field, frozen

from hab.api import RunOptions, default_suite
from hab.conversation import Json
from hab.errors import HabError
from hab.options import configure
from hab.plugins import registry
from hab.record.attempt_columns import COLUMNS
from hab.record.metadata import LINEAGE_KEYS, VERDICT_KEYS
from hab.record.splits import subject_of
from hab.suites import Listing, Selection, Suite
from hab.tasks import Task
from hab.terminal import count, say
from hab.where import METADATA, Value, Where, as_values, fits

_OF_TASKS_TOO = {"task_id", "suite", "subject", "dataset", "licence", "credit"}
_OF_ATTEMPTS_ONLY = {*COLUMNS, *LINEAGE_KEYS, *VERDICT_KEYS} - _OF_TASKS_TOO


@frozen
class _Listed:
    """A task as `Where` sees it."""

    listing: Listing
    columns: Json

    def keys(self) -> Iterable[str]:
        return self.columns

    def values(self, key: str) -> tuple[Value, ...]:
        return as_values(self.columns.get(key.removeprefix(METADATA)))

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
    def wanted(self) -> Where:
        """`--where` with `--task`."""
        return self.where.also(task_id=self.globs)

    @property
    def narrowed(self) -> Selection:
        """The selection with `globs` and `limit`, so that a suite can skip the other tasks."""
        if (wanted := self.wanted).without("task_id"):
            return self.selection  # A value is looked for among all the tasks.
        return evolve(self.selection, globs=wanted.patterns.get("task_id", ()), limit=None if wanted else self.limit)

    def listings(self) -> list[Listing]:
        """The chosen tasks."""
        listings = list(self.suite.tasks(self.narrowed))
        if not all(any(fits(each.id, glob) for each in listings) for glob in self.narrowed.globs):
            listings = list(self.suite.tasks(self.selection))  # So that the error can suggest any task.
        return self.narrow(listings)

    def narrow(self, listings: Sequence[Listing], metadata: Iterable[Json] | None = None) -> list[Listing]:
        """Apply `--where`, `--task` and `--limit`. Without `metadata`, the suite is asked for it if a key needs it."""
        if not listings:
            raise HabError(f"The suite {self.suite_name} has no tasks here.", "Check --source and --index.")
        listed = {"task_id", "suite"}.union(*map(_known_facts, listings))
        unlisted = [key for key in self.wanted.patterns if key not in {*listed, "split", "subject"}]
        for key in unlisted:
            if key in _OF_ATTEMPTS_ONLY or key in self.suite.verdict_keys:
                fix = f"Choose tasks by their metadata, or by {', '.join(sorted({*listed, 'split'}))}."
                raise HabError(f"Only attempts have the key {key!r}, and this chooses tasks.", fix)
        needs_subject = self.wanted.only("split", "subject") and not all("subject" in e.facts for e in listings)
        if metadata is None and (unlisted or needs_subject):
            if unlisted:
                say(f"Looking for {unlisted[0]} in the metadata of {count(len(listings), 'task')}.")
            metadata = self.suite.metadata(self.selection, [each.id for each in listings])
        items = [self._item(*pair) for pair in zip(listings, metadata or [{}] * len(listings), strict=True)]
        return [item.listing for item in self.wanted.select(items, "task")][: self.limit]

    def among(self, tasks: Sequence[Task]) -> list[Task]:
        """The chosen ones of tasks that are built already."""
        by_id = {task.id: task for task in tasks}
        listings = [Listing(name, {**task.metadata, "suite": task.suite}) for name, task in by_id.items()]
        return [by_id[each.id] for each in self.narrow(listings, [task.metadata for task in by_id.values()])]

    def _item(self, listing: Listing, metadata: Json) -> _Listed:
        subject = subject_of(listing.id, metadata or listing.facts)
        columns = {
            **metadata,
            "suite": self.suite_name,
            **_known_facts(listing),
            "task_id": listing.id,
            "subject": subject,
        }
        return _Listed(listing, columns)


def _known_facts(listing: Listing) -> Json:
    """Where a listing shows no value, the task's metadata may have one, and its attempts then have that."""
    return {key: value for key, value in listing.facts.items() if value is not None}
