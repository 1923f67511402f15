"""Reading the attempts of several runs as one collection, and choosing among them."""

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from attrs import Factory, evolve, field, frozen

import hab
from hab.record.attempt_columns import COLUMNS
from hab.record.naming import VariantNames
from hab.record.variants import REVISION_KEYS, Variant
from hab.where import METADATA, Value, Where, as_values

_FREE = hab.Usage()


@frozen
class Entry:
    """An attempt, the run that holds its files, and the variant that made it."""

    run: hab.Run
    attempt: hab.Attempt
    #: `read` and `scan_named` give it a name that distinguishes it from the others.
    agent: Variant = field(default=Factory(lambda self: self.attempt.agent, takes_self=True), kw_only=True)
    #: Whether it has no verdict, and a retry has taken its place. Only `read` and `read_apart` know.
    is_replaced: bool = field(default=False, kw_only=True)
    #: The values of the keys of `--by`, from `with_values`.
    by: Mapping[str, tuple[Value, ...]] = field(factory=dict, kw_only=True, eq=False)

    @property
    def verdict(self) -> str:
        """`pass`, `fail`, `scored` (in a suite with no pass mark), `error` or `cancelled`."""
        return self.attempt.status if self.attempt.passed is None else "pass" if self.attempt.passed else "fail"

    @property
    def original_id(self) -> str:
        """The id that the attempt shares with its copies and its rescorings."""
        return self.attempt.rescored_from or self.attempt.attempt_id

    def keys(self) -> Iterable[str]:
        """Those of `--where` and `--by`: the columns, the metadata and the suite's metrics."""
        return itertools.chain(COLUMNS, self.attempt.metadata, self.attempt.metrics)

    def values(self, key: str) -> tuple[Value, ...]:
        """The attempt's value for `key`, or each item of a list. A missing value gives `(None,)`."""
        metadata, name = self.attempt.metadata, key.removeprefix(METADATA)
        if key in self.by:
            return self.by[key]
        if key in REVISION_KEYS:
            return (metadata.get(key, self.agent.revision.shown()[key]),)
        if key in COLUMNS:
            return as_values(COLUMNS[key].value(self))
        return as_values(metadata[name] if name in metadata else self.attempt.metrics.get(key))

    def aliases(self, key: str) -> Iterator[str]:
        """A model also goes by its name without the provider, and a variant by its short name."""
        if key in ("harness", "model", "variant", "instruction") and (stored := self.attempt.metadata.get(key)):
            yield str(stored)
        if key == "model" and self.attempt.model:
            yield self.attempt.model.split("/", 1)[-1]
        elif key == "variant":
            yield self.agent.short_name
        elif key in REVISION_KEYS:
            yield self.agent.revision.shown()[key]


def with_related(runs: Iterable[hab.Run]) -> list[hab.Run]:
    """Each run, followed by the runs inside it."""
    return [each for run in runs for each in (run, *run.related())]


def scan(runs: Iterable[hab.Run]) -> Iterator[Entry]:
    """Every line of every ledger, one at a time, copies included."""
    return (Entry(run, attempt) for run in runs for attempt in run.attempts())


def scan_named(runs: Sequence[hab.Run]) -> Iterator[Entry]:
    """As `scan`, after a first pass that names the variants."""
    names = VariantNames((run, attempt) for run in runs for attempt in run.attempts())
    return (Entry(run, attempt, agent=names.of(run, attempt)) for run in runs for attempt in run.attempts())


def read(runs: Iterable[hab.Run], where: Where | hab.Json | None = None) -> list[Entry]:
    """Each attempt once, in order, if it matches `where`."""
    [entries] = read_apart(runs)
    return Where.of(where).select(entries)


def read_apart(*sets: Iterable[hab.Run]) -> list[list[Entry]]:
    """The attempts of each set of runs, with variants that are named alike only if they are alike."""
    lines = [[(run, attempt) for run in runs for attempt in run.attempts()] for runs in sets]
    names = VariantNames(itertools.chain(*lines))
    return [_deduplicated(Entry(run, attempt, agent=names.of(run, attempt)) for run, attempt in own) for own in lines]


def _deduplicated(entries: Iterable[Entry]) -> list[Entry]:
    originals: dict[str, Entry] = {}
    for entry in entries:
        first = originals.setdefault(entry.original_id, entry)
        if first.attempt.attempt_id != entry.attempt.attempt_id:
            raise hab.HabError(
                f"{first.run.path} and {entry.run.path} hold the same attempts under two scorings.",
                "Give one of them, or set them side by side with `hab compare`.",
            )
    return _bill_regrades(_mark_replaced(list(originals.values())))


def _mark_replaced(entries: list[Entry]) -> list[Entry]:
    """Mark the unscored attempts of a slot as replaced, except the last one if none was scored."""

    def slot(entry: Entry) -> Hashable:
        attempt = entry.attempt
        branch = attempt.lineage and attempt.lineage.branch_id
        return attempt.run_id or entry.run.path, entry.agent, attempt.task_id, attempt.repeat, branch

    unscored = {slot(entry): entry for entry in entries if entry.attempt.status != "scored"}
    for entry in entries if unscored else ():
        if entry.attempt.status == "scored":
            unscored.pop(slot(entry), None)
    standing = set(map(id, unscored.values()))
    return [e if e.attempt.status == "scored" or id(e) in standing else evolve(e, is_replaced=True) for e in entries]


def choose_lines(runs: Sequence[hab.Run], where: Where) -> dict[hab.Run, list[hab.Attempt]]:
    """The lines of each run's ledger that match `where`, copies included. A run with none is left out."""
    if not where:
        return {run: list(run.attempts()) for run in runs}
    by_run = split(where.select(list(scan_named(runs))), lambda entry: entry.run)
    return {run: [entry.attempt for entry in entries] for run, entries in by_run.items()}


def with_values(entries: Sequence[Entry], by: Sequence[str], where: Where) -> Sequence[Entry]:
    """The entries, ready to be broken down by these keys. `where` gives the test fraction for `split`."""
    return [evolve(e, by={key: where.values(e, key) for key in by}) for e in entries] if by else entries


def split[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The items grouped by `key`, in their order."""
    parts: dict[K, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return parts


def installed_suite(name: str) -> hab.Suite | None:
    with contextlib.suppress(hab.HabError):
        return hab.registry().suite(name)
    return None


def _bill_regrades(entries: Iterable[Entry]) -> list[Entry]:
    """Move what a regraded answer cost from the line that awaited a verdict to the line that has it."""
    by_id = {entry.attempt.attempt_id: entry for entry in entries}
    for later in [entry for entry in by_id.values() if entry.attempt.regrades in by_id]:
        old, new = by_id[str(later.attempt.regrades)].attempt, later.attempt
        paid = evolve(new, usage=old.usage + new.usage, judge_usage=old.judge_usage + new.judge_usage)
        by_id[new.attempt_id] = evolve(later, attempt=paid)
        by_id[old.attempt_id] = evolve(by_id[old.attempt_id], attempt=evolve(old, usage=_FREE, judge_usage=_FREE))
    return list(by_id.values())
