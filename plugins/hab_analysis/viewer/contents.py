"""The attempts that a page covers, with their branches and detectors' predictions."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from attrs import evolve, frozen

import hab
from hab.privacy import is_withheld
from hab.record import optimization
from hab.record.ledger import PARENTS
from hab.record.query import Entry, read_apart, split, with_values
from hab.where import Where, require_keys
from hab_analysis.detect.agreement import ScoreScale, scale_of
from hab_analysis.detect.predictions import PredictionFile, read_predictions, stored_files
from hab_analysis.diff.partners import partner
from hab_analysis.publish.folder import is_results
from hab_analysis.report.render import Block
from hab_analysis.results.branches import parent_of, read_nested
from hab_analysis.results.comparison import Comparison
from hab_analysis.results.plotting import agent_colours
from hab_analysis.results.summary import short_names
from hab_analysis.viewer.withholding import Codes

_FILE_FIELDS = ("trajectory", "answer", "exchanges", "journal")


@frozen
class Compared:
    """The two sides of `hab compare`, and what it found. `outcome` is the gate's, or a factor's verdict."""

    a: Sequence[Entry]
    b: Sequence[Entry]
    comparisons: Sequence[Comparison]
    outcome: Sequence[Block]


@frozen
class Scope:
    """What a page should cover. With `compared`, it covers those two sides, and `where` is only displayed."""

    runs: Sequence[hab.Run]
    where: Where = Where()
    by: Sequence[str] = ()
    has_text: bool = True
    compared: Compared | None = None
    #: False by default for an HTML file, which may be shared.
    share_restricted: bool = True
    #: The detectors' threshold. None means the middle of each one's scale.
    threshold: float | None = None


class ViewedRuns:
    """A scope's attempts at one moment. While a run is in progress there may be none yet."""

    def __init__(self, scope: Scope) -> None:
        #: The folders of published results, which have no trajectory or task.
        self.published = set(filter(is_results, scope.runs))
        self.scope = scope = evolve(scope, has_text=scope.has_text and self.published != set(scope.runs))
        #: Errors from reading labels, marks and predictions, as an ordered set.
        self.problems: dict[str, None] = {}
        self.runs = list(dict.fromkeys(scope.runs))
        # Two compared runs may hold the same attempts under two scorings, so each is read by itself.
        self.unfiltered, nested = _read([[run] for run in self.runs] if scope.compared else [self.runs])
        self._where = Where() if scope.compared else scope.where
        chosen = _sides(scope.compared.a, scope.compared.b) if scope.compared else self.unfiltered
        self.entries = with_values(list(filter(self._where.matches, chosen)), scope.by, scope.where)
        self.by = [key for key in scope.by if any(entry.values(key) != (None,) for entry in self.entries)]
        everything = {entry.attempt.attempt_id: entry for entry in (*nested, *self.unfiltered, *self.entries)}
        #: By the parent's id. `--where` does not filter these, since that would bias their pass rates.
        self.branches = split((entry for entry in everything.values() if parent_of(entry)), parent_of)
        self.by_id = {entry.attempt.attempt_id: entry for entry in self.entries}
        heads = [*self.by_id, *filter(None, map(parent_of, self.entries))]
        family = (entry for name in heads for entry in (everything.get(name), *self.branches.get(name, ())))
        #: Parents and branches that can be opened, but are in no list or figure.
        self.related = {e.attempt.attempt_id: e for e in family if e and e.attempt.attempt_id not in self.by_id}
        self.by_id |= self.related
        #: The ids of the attempts whose text and names the page must not show.
        self.withheld = {
            name for name, entry in self.by_id.items() if is_withheld(entry.attempt.metadata, scope.share_restricted)
        }
        self.codes = Codes()
        if not scope.has_text:
            self.entries = list(map(self.codes.without_text, self.entries))
            self.by_id |= {entry.attempt.attempt_id: entry for entry in self.entries}
        if self.withheld:
            # Ids are random, so the codes' order does not reveal the names' order.
            self.by_id |= {name: self.codes.conceal(self.by_id[name]) for name in sorted(self.withheld)}
            self.entries = [evolve(self.by_id[entry.attempt.attempt_id], agent=entry.agent) for entry in self.entries]
            self.related = {name: self.by_id[name] for name in self.related}
        shown = [*self.entries, *self.related.values()]
        self.names = short_names(list(dict.fromkeys(entry.agent for entry in shown)))
        # One attempt may be on both sides of a comparison. The first side keeps its agent's colour.
        renamed = {entry.attempt.attempt_id: entry for entry in reversed(self.entries)}
        self.colours = agent_colours((renamed.get(e.attempt.attempt_id, e) for e in self.unfiltered), shown)

    def has_text(self, attempt_id: str) -> bool:
        return (
            self.scope.has_text and attempt_id not in self.withheld and self.by_id[attempt_id].run not in self.published
        )

    @functools.cached_property
    def by_task(self) -> dict[tuple[str, str], list[Entry]]:
        """The attempts that have text to compare, by suite and task."""
        return split((entry for entry in self.entries if self.has_text(entry.attempt.attempt_id)), _task)

    def partner_of(self, attempt_id: str) -> str | None:
        """The id of the attempt that opens beside this one: its parent, or else another on its task."""
        entry = self.by_id[attempt_id]
        parents = [self.by_id[name] for name in [parent_of(entry)] if name in self.by_id and self.has_text(name)]
        found = self.has_text(attempt_id) and partner(entry, parents or self.by_task.get(_task(entry), ()))
        return found.attempt.attempt_id if found else None

    def run_name(self, run: hab.Run) -> str:
        """A run's folder may be named after its patient."""
        return f"run {self.runs.index(run) + 1}" if self.withheld else run.path.resolve().name

    def describe(self, damage: hab.HabError) -> str:
        """The error's text, unless the page withholds text: an error may quote or name a file."""
        return damage.cause if self.scope.has_text and not self.withheld else "A file beside the record is damaged."

    def require_matches(self) -> None:
        """Refuse a filter that leaves nothing, or a breakdown by a key that no attempt has."""
        self._where.check(self.unfiltered)
        require_keys(self.entries, self.scope.by)

    @contextmanager
    def tolerating(self) -> Iterator[None]:
        """Report a damaged file on the page, and continue without it."""
        try:
            yield
        except hab.HabError as error:
            self.problems[self.describe(error)] = None

    @functools.cached_property
    def predictions(self) -> dict[str, PredictionFile]:
        """By detector. Files of one name in several runs count as one."""
        found: dict[str, PredictionFile] = {}
        with self.tolerating():
            for path in stored_files(self.runs):
                with self.tolerating():
                    file = read_predictions(path)
                    found[path.stem] = found[path.stem] + file if path.stem in found else file
        return found

    @functools.cached_property
    def searches(self) -> dict[str, optimization.Optimization]:
        """What `hab optimize` found, by the position of its run."""
        found = {}
        for number, run in enumerate(self.runs):
            with self.tolerating():
                if search := optimization.read(run):
                    found[str(number)] = search
        return found

    @functools.cached_property
    def scales(self) -> dict[str, ScoreScale]:
        return {name: scale_of(file, self.scope.threshold) for name, file in self.predictions.items()}


def _task(entry: Entry) -> tuple[str, str]:
    return entry.attempt.suite, entry.attempt.task_id


def _read(sets: Sequence[Sequence[hab.Run]]) -> tuple[list[Entry], list[Entry]]:
    """The attempts of these sets of runs, and the attempts of the runs nested in them."""
    return list(itertools.chain(*read_apart(*sets))), list(map(_in_outer_run, read_nested(itertools.chain(*sets))))


def _in_outer_run(entry: Entry) -> Entry:
    """The `parents` folder has no tasks, so its attempts are read through the enclosing run."""
    if entry.run.path.name != PARENTS:
        return entry
    paths = {name: getattr(entry.attempt, name) for name in _FILE_FIELDS}
    files: hab.Json = {name: path and f"{PARENTS}/{path}" for name, path in paths.items()}
    return evolve(entry, run=hab.Run(entry.run.path.parent), attempt=evolve(entry.attempt, **files))


def _sides(a: Sequence[Entry], b: Sequence[Entry]) -> list[Entry]:
    """A variant that is on both sides gets a different name on each, so that no view pools them."""
    shared = {entry.agent for entry in a} & {entry.agent for entry in b}
    return [
        evolve(entry, agent=evolve(entry.agent, name=f"{side}: {entry.agent.title}"))
        if entry.agent in shared
        else entry
        for side, entries in (("A", a), ("B", b))
        for entry in entries
    ]
