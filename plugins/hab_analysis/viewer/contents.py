"""The attempts that a page covers, and what their runs keep beside them."""

import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from attrs import evolve, field, frozen

import hab
from hab.privacy import is_withheld
from hab.record.ledger import PARENTS
from hab.record.query import Entry, narrow, read_apart, require_key, split
from hab_analysis.detect import predictions
from hab_analysis.results.comparison import Comparison
from hab_analysis.results.summary import short_names
from hab_analysis.viewer.withholding import Codes

#: The two sides of `hab compare`, and what it found.
type Compared = tuple[Sequence[Entry], Sequence[Entry], Sequence[Comparison]]

_FILE_FIELDS = ("trajectory", "answer", "exchanges", "journal")


@frozen
class Scope:
    """What the user asked a page to cover. With `compared`, that is its sides, which `where` only describes."""

    runs: Sequence[hab.Run]
    where: Mapping[str, str] = field(factory=dict)
    by: Sequence[str] = ()
    has_text: bool = True
    compared: Compared | None = None
    #: False for a page that is made to be passed on, unless the user says otherwise.
    share_restricted: bool = True


class Contents:
    """A scope's attempts at one moment. None may match yet, while a run is still going."""

    def __init__(self, scope: Scope) -> None:
        self.scope = scope
        #: What could not be read of the files beside the record.
        self.problems: dict[str, None] = {}
        own, kept_inside = (_sides(*scope.compared[:2]), []) if scope.compared else _read(scope.runs)
        self._unfiltered, self._where = own, {} if scope.compared else scope.where
        self.runs = list(dict.fromkeys(scope.runs or (entry.run for entry in own)))
        self.entries = [entry for entry in own if all(entry.matches(*pair) for pair in self._where.items())]
        self.by = [key for key in scope.by if any(entry.values(key) != (None,) for entry in self.entries)]
        everything = {entry.attempt.attempt_id: entry for entry in (*kept_inside, *own)}
        #: By the parent's id. `--where` leaves these whole, or it would bend their pass rates.
        self.branches = split((each for each in everything.values() if parent_of(each)), parent_of)
        self.by_id = {entry.attempt.attempt_id: entry for entry in self.entries}
        heads = [*self.by_id, *filter(None, map(parent_of, self.entries))]
        family = (each for name in heads for each in (everything.get(name), *self.branches.get(name, ())))
        #: Parents and branches that can be opened, but are in no list or figure.
        self.related = {e.attempt.attempt_id: e for e in family if e and e.attempt.attempt_id not in self.by_id}
        self.by_id |= self.related
        #: The attempts of which the page may show no text or name.
        self.withheld = {
            name for name, entry in self.by_id.items() if is_withheld(entry.attempt.metadata, scope.share_restricted)
        }
        self.codes = Codes()
        if self.withheld:
            # Ids are random, so the codes' order does not give away that of the names.
            self.by_id |= {name: self.codes.conceal(self.by_id[name]) for name in sorted(self.withheld)}
            self.entries = [self.by_id[entry.attempt.attempt_id] for entry in self.entries]
            self.related = {name: self.by_id[name] for name in self.related}
        self.names = short_names(list(dict.fromkeys(entry.agent for entry in self.by_id.values())))

    def has_text(self, attempt_id: str) -> bool:
        return self.scope.has_text and attempt_id not in self.withheld

    def run_name(self, run: hab.Run) -> str:
        """A run's folder may be named after its patient."""
        return f"run {self.runs.index(run) + 1}" if self.withheld else run.path.resolve().name

    def tell(self, damage: hab.HabError) -> str:
        """An error may quote a file, or name one."""
        return damage.cause if self.scope.has_text and not self.withheld else "A file beside the record is damaged."

    def require_matches(self) -> None:
        """Refuse a filter that leaves nothing, or a breakdown by a key that no attempt has."""
        narrow(self._unfiltered, self._where)
        for key in self.scope.by:
            require_key(self.entries, key)

    @contextmanager
    def tolerating(self) -> Iterator[None]:
        """Name a damaged file on the page, and go on without it."""
        try:
            yield
        except hab.HabError as error:
            self.problems[self.tell(error)] = None

    @functools.cached_property
    def predictions(self) -> dict[str, dict[str, hab.Prediction]]:
        """By detector, and then by attempt."""
        found: dict[str, dict[str, hab.Prediction]] = {}
        with self.tolerating():
            for path in predictions.stored_files(self.runs):
                with self.tolerating():
                    found[path.stem] = {**found.get(path.stem, {}), **predictions.read_predictions(path).by_id}
        return found


def parent_of(entry: Entry) -> str:
    """The id of the attempt that this one grew from, or nothing."""
    return entry.attempt.lineage.parent_id if entry.attempt.lineage else ""


def _read(runs: Sequence[hab.Run]) -> tuple[list[Entry], list[Entry]]:
    """The runs' attempts, and those of the runs that are kept inside them."""
    own, *others = read_apart(runs, *([each] for run in runs for each in run.related()))
    return own, [_in_outer_run(entry) for entry in itertools.chain(*others)]


def _in_outer_run(entry: Entry) -> Entry:
    """A copy of a parent has no task of its own, and needs that of the run around it."""
    if entry.run.path.name != PARENTS:
        return entry
    paths = {name: getattr(entry.attempt, name) for name in _FILE_FIELDS}
    files: hab.Json = {name: path and f"{PARENTS}/{path}" for name, path in paths.items()}
    return evolve(entry, run=hab.Run(entry.run.path.parent), attempt=evolve(entry.attempt, **files))


def _sides(a: Sequence[Entry], b: Sequence[Entry]) -> list[Entry]:
    """A variant that is on both sides gets a name for each, so that no view pools them."""
    shared = {entry.agent for entry in a} & {entry.agent for entry in b}
    return [
        evolve(entry, agent=evolve(entry.agent, name=f"{side}: {entry.agent.title}"))
        if entry.agent in shared
        else entry
        for side, entries in (("A", a), ("B", b))
        for entry in entries
    ]
