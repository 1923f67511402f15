"""Reading the attempts of several runs as one collection, and choosing among them."""

import contextlib
import fnmatch
import itertools
import json
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from attrs import Factory, evolve, field, frozen

import hab
from hab.record.labels import with_labels
from hab.record.metadata import LABEL_KEYS
from hab.record.naming import VariantNames
from hab.record.variants import REVISION_KEYS, Variant

_FIELDS = ("suite", "harness", "model", "task_id", "attempt_id", "status", "passed", "stop_reason", "repeat")
_KEYS = frozenset({*_FIELDS, *LABEL_KEYS, *REVISION_KEYS, "run", "verdict", "variant", "instruction"})
_FREE = hab.Usage()

type Value = str | int | float | bool | None


@frozen
class Entry:
    """An attempt, the run that holds its files, and the variant that made it."""

    run: hab.Run
    attempt: hab.Attempt
    #: `read` and `scan_named` give it a name that distinguishes it from the others.
    agent: Variant = field(default=Factory(lambda self: self.attempt.agent, takes_self=True), kw_only=True)
    #: Whether it has no verdict, and a retry has taken its place. Only `read` and `read_apart` know.
    is_replaced: bool = field(default=False, kw_only=True)

    @property
    def verdict(self) -> str:
        """`pass`, `fail`, `scored` (in a suite with no pass mark), `error` or `cancelled`."""
        return self.attempt.status if self.attempt.passed is None else "pass" if self.attempt.passed else "fail"

    @property
    def original_id(self) -> str:
        """The id that the attempt shares with its copies and its rescorings."""
        return self.attempt.rescored_from or self.attempt.attempt_id

    def values(self, key: str) -> tuple[Value, ...]:
        """The attempt's value for `key`, or each item of a list. A missing value gives `(None,)`."""
        if key in _FIELDS:
            value = getattr(self.attempt, key)
        elif key in LABEL_KEYS:
            value = with_labels(self.run, self.attempt).metadata.get(key)
        elif key == "instruction":
            value = self.agent.instruction
        elif key == "variant":
            value = str(self.agent)
        elif key in self.attempt.metadata:
            value = self.attempt.metadata[key]
        elif key in REVISION_KEYS:
            value = self.agent.revision.shown()[key]
        else:
            value = str(self.run.path) if key == "run" else self.verdict if key == "verdict" else None
        if not isinstance(value, list | dict):
            return (value,)
        items = value if isinstance(value, list) else [value]
        return tuple(dict.fromkeys(json.dumps(i) if isinstance(i, list | dict) else i for i in items)) or (None,)

    def names(self, key: str) -> set[str]:
        """The texts that a filter on `key` can match. A model also goes by its name without the provider."""
        names = {spell(value) for value in self.values(key)}
        if key in ("harness", "model", "variant", "instruction") and (alias := self.attempt.metadata.get(key)):
            names.add(spell(alias))
        if key == "model" and self.attempt.model:
            names.add(self.attempt.model.split("/", 1)[-1])
        if key == "variant":
            names |= {str(self.agent), self.agent.short_name}
        elif key in REVISION_KEYS:
            names.add(self.agent.revision.shown()[key])
        return names

    def matches(self, key: str, *patterns: str) -> bool:
        """Whether any of the patterns fits `key`. With no pattern, nothing is filtered out."""
        return not patterns or any(fits(name, pattern) for name in self.names(key) for pattern in patterns)


def fits(name: str, pattern: str) -> bool:
    """Whether `pattern` is `name` or a glob for it, in any letter case."""
    # As typed too, since a range such as `[!a-z]` changes its meaning in lower case.
    pairs = ((name, pattern), (name.lower(), pattern.lower()))
    return any(text == glob or fnmatch.fnmatchcase(text, glob) for text, glob in pairs)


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


def read(runs: Iterable[hab.Run], where: Mapping[str, str] | None = None) -> list[Entry]:
    """Each attempt once, in order, if it matches `where`."""
    [entries] = read_apart(runs)
    return narrow(entries, where or {})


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


def narrow(entries: list[Entry], where: Mapping[str, str]) -> list[Entry]:
    """The entries that match `where`. A filter that matches nothing is an error, as it is probably a typo."""
    for key, pattern in where.items():
        require_key(entries, key)
        if entries:
            require_match(entries, key, pattern)
        entries = [entry for entry in entries if entry.matches(key, pattern)]
    return entries


def require_key(entries: Sequence[Entry], key: str) -> None:
    """Refuse a key that no attempt has."""
    if entries and key not in _KEYS and not any(key in entry.attempt.metadata for entry in entries):
        raise hab.unknown("metadata key", key, _KEYS.union(*(entry.attempt.metadata for entry in entries)))


def require_match(entries: Iterable[Entry], key: str, *patterns: str, called: str = "") -> None:
    """Raise `HabError` if no pattern matches any attempt. `called` is the key's name in the message."""
    known: set[str] = set()
    for entry in entries:
        if entry.matches(key, *patterns):
            return
        known.update(spell(value) for value in entry.values(key))
    if patterns:
        raise hab.unknown(called or key, patterns[0], known)


def split[T, K: Hashable](items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """The items grouped by `key`, in their order."""
    parts: dict[K, list[T]] = {}
    for item in items:
        parts.setdefault(key(item), []).append(item)
    return parts


def spell(value: Value) -> str:
    """A value as it is written in a filter."""
    return "none" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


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
