"""What runs planned, narrowed to the variants and tasks that an export chooses."""

import functools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import attrs
from attrs import frozen

import hab
from hab.record.attempt_columns import COLUMNS
from hab.record.ledger import SETUP
from hab.record.query import Entry, split
from hab.record.variants import REVISION_KEYS, short_hash
from hab.where import Where
from hab_analysis.publish.folder import VARIANT_KEYS
from hab_engine.plan import Plan
from hab_engine.run_folder import UNFINISHED, read_plan, read_progress

#: The columns that were settled before an attempt began. A task's metadata was too.
_SETTLED = frozenset({"suite", "task_id", "subject", "split", "dataset", "licence", "credit", "run", *VARIANT_KEYS})


class Wanted(NamedTuple):
    """One attempt that a run planned."""

    variant: hab.Variant
    task_id: str
    repeat: int

    @classmethod
    def of(cls, entry: Entry) -> "Wanted":
        return cls(attrs.evolve(entry.agent, suffix=""), entry.attempt.task_id, entry.attempt.repeat)


@frozen(kw_only=True)
class Planned:
    """One run, or the shards of one. `plan` is None if it stored none."""

    plan: Plan | None
    entries: Sequence[Entry]
    slots: frozenset[Wanted]
    #: Each task, the run that has it, and the hash that it must have.
    tasks: Mapping[str, tuple[hab.Task, hab.Run, str]]
    is_cut_short: bool

    @property
    def is_rescored(self) -> bool:
        return bool(self.entries[0].attempt.rescored_from)

    def all_tasks(self) -> list[hab.Task]:
        """Also those that `narrow` has left out."""
        return [task for task, _, _ in self.tasks.values()]

    def chosen_tasks(self, where: Where) -> set[str]:
        """The tasks that `where` takes, whether or not they have a slot."""
        of_tasks, variant = where.without(*VARIANT_KEYS), self.entries[0].agent
        return {task_id for task_id in self.tasks if of_tasks.matches(_blank(self, variant, task_id))}

    def blocks(self) -> Iterator[tuple[list[hab.Variant], list[str], int]]:
        """The slots as variants by tasks by repeats. Most runs are one such block."""
        repeats: defaultdict[hab.Variant, Counter[str]] = defaultdict(Counter)
        for variant, task_id, repeat in self.slots:
            repeats[variant][task_id] = max(repeats[variant][task_id], repeat + 1)
        blocks: defaultdict[tuple[tuple[str, ...], int], list[hab.Variant]] = defaultdict(list)
        for variant in sorted(repeats, key=str):
            for n, task_ids in split(sorted(repeats[variant]), repeats[variant].__getitem__).items():
                blocks[tuple(task_ids), n].append(variant)
        return ((variants, list(task_ids), n) for (task_ids, n), variants in blocks.items())


def read_planned(entries: Sequence[Entry]) -> list[Planned]:
    """The plans of these fresh attempts."""
    groups: defaultdict[object, list[tuple[Plan | None, list[Entry]]]] = defaultdict(list)
    seen: Counter[object] = Counter()
    for (run, run_id), own in split(entries, lambda entry: (entry.run, entry.attempt.run_id)).items():
        plan, run_id = _plan(run), run_id or short_hash(own[0].attempt.attempt_id)
        key: object = run_id
        if plan and plan.shard[1] > 1:
            sweep = tuple(agent.fingerprint() for agent in plan.agents), plan.attempts, plan.shard[1]
            seen[sweep, plan.shard] += 1
            key = sweep, seen[sweep, plan.shard]  # A shard that was run twice belongs to another set.
        groups[key].append((plan, [attrs.evolve(e, attempt=attrs.evolve(e.attempt, run_id=run_id)) for e in own]))
    return [_planned(parts) for parts in groups.values()]


def _plan(run: hab.Run) -> Plan | None:
    return next((read_plan(path) for path in (run.path, run.path / SETUP) if (path / "run.json").is_file()), None)


def _planned(parts: Sequence[tuple[Plan | None, list[Entry]]]) -> Planned:
    entries = [entry for _, own in parts for entry in own]
    named = {entry.attempt.agent.key: Wanted.of(entry).variant for entry in entries}
    hashes = {e.attempt.task_id: (e.run, e.attempt.task_sha256) for e in entries}
    slots, is_cut_short = set(map(Wanted.of, entries)), False
    # A rescored run has its original's plan, and only the variants and tasks that were scored again.
    is_rescored = bool(entries[0].attempt.rescored_from)
    for plan, own in parts:
        run = own[0].run
        is_cut_short |= (run.path / UNFINISHED).exists()
        if plan is None:
            continue
        plan = attrs.evolve(plan, shard=(1, 1))
        if is_rescored:
            plan = attrs.evolve(plan, tasks=dict.fromkeys(hashes))
        if plan.sampling != "fixed":  # Its `attempts` is only a limit.
            plan = attrs.evolve(plan, attempts=max(slot.repeat for slot in slots) + 1)
            done, wanted, _ = read_progress(run.path) or (0, 0, False)
            is_cut_short |= done < wanted
        hashes = {name: (run, sha256) for name, sha256 in plan.tasks.items() if sha256} | hashes
        variants = {agent.key: agent.variant() for agent in plan.agents} | named
        kept = (slot for slot in plan.slots() if not is_rescored or slot.agent in named)
        slots |= {Wanted(variants[slot.agent], slot.task_id, slot.repeat) for slot in kept}
    built = frozenset(slot for slot in slots if slot.task_id in hashes)
    return Planned(
        plan=parts[0][0],
        entries=entries,
        slots=built,
        tasks={name: (run.task(name), run, sha256) for name, (run, sha256) in hashes.items()},
        is_cut_short=is_cut_short or (built != slots and not is_rescored),
    )


def narrow(runs: Sequence[Planned], where: Where) -> list[Planned]:
    """The chosen variants on the chosen tasks. `where` sees only the plan, so it cannot choose by outcome."""
    if not where:
        return list(runs)
    of_tasks = {key for run in runs for task in run.all_tasks() for key in task.metadata} - COLUMNS.keys()
    for key in where.patterns.keys() - _SETTLED - of_tasks:
        if key in REVISION_KEYS or any(key in entry.keys() for run in runs for entry in run.entries):  # noqa: SIM118
            raise cherry_picking(key)
    blanks = [list(_blanks(run)) for run in runs]
    where.check(entry for own in blanks for entry in own)
    narrowed = []
    for run, own in zip(runs, blanks, strict=True):
        chosen = {Wanted.of(entry)[:2] for entry in own if where.matches(entry)}
        if entries := [entry for entry in run.entries if Wanted.of(entry)[:2] in chosen]:
            narrowed.append(
                attrs.evolve(run, entries=entries, slots=frozenset(s for s in run.slots if s[:2] in chosen))
            )
    return narrowed


def cherry_picking(what: str) -> hab.HabError:
    return hab.HabError(
        f"Results cannot be chosen by {what}: the figures would rest on picked attempts.",
        "Choose whole variants or tasks, as with --variant, --where task_id=GLOB or --where split=test.",
    )


def _blanks(run: Planned) -> Iterator[Entry]:
    """For each variant and task, an attempt that has not begun."""
    revisions = split(dict.fromkeys(entry.agent for entry in run.entries), functools.partial(attrs.evolve, suffix=""))
    for variant, task_id in {slot[:2] for slot in run.slots}:
        yield from (_blank(run, agent, task_id) for agent in revisions.get(variant, [variant]))


def _blank(run: Planned, agent: hab.Variant, task_id: str) -> Entry:
    task, folder, sha256 = run.tasks[task_id]
    blank = hab.Attempt(
        attempt_id="",
        trace_id="",
        started_at="",
        finished_at="",
        suite=task.suite,
        task_id=task_id,
        task_sha256=sha256,
        repeat=0,
        agent=agent,
        status="cancelled",
        metadata={**task.metadata, **agent.metadata()},
    )
    return Entry(folder, blank)
