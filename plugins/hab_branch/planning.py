"""Planning a run whose attempts begin with the steps of another run's, and writing its folder."""

import copy
import hashlib
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import attrs
from attrs import frozen

import hab
import hab_models
from hab.files import build_folder
from hab.record import query
from hab.record.lineage import BranchKind, Edit, Injection
from hab.terminal import listed, say
from hab.where import Where
from hab_engine import runs, trust
from hab_engine.option_files import check_files, copy_files
from hab_engine.plan import CONNECTION, Agent, Branch, Plan
from hab_engine.replay.cassette import read_calls
from hab_engine.replay.parents import check_parent, copy_parents
from hab_engine.rescored_setup import setup_of
from hab_engine.run_folder import RunFolder, read_plan, refuse_existing_run
from hab_engine.session import Session
from hab_engine.sweeps import name_new, with_model
from hab_engine.watcher import Watcher

#: A placeholder for a model address that is not set on this machine. Nothing is sent to it.
_PLACEHOLDER_URL = "http://replay.invalid"
#: The model options that do not change what an agent does.
_NEUTRAL = (*CONNECTION, "token_ids")
#: The fields that a new plan does not inherit.
_RESET_FIELDS: hab.Json = {
    "agents": (),
    "branches": (),
    "search": None,
    "tasks": {},
    "task_dirs": {},
    "attempts": 1,
    "shard": (1, 1),
    "max_cost": None,
    "until_failures": 0,
    "until_passes": 0,
    "retries": Plan().retries,
    "share_restricted": False,
}


@frozen
class Parent(query.Entry):
    """An attempt that can be played back. `usages` has one item per step."""

    #: Its agent in the plan of its run.
    plan_agent: Agent
    usages: tuple[hab.Usage, ...]
    api: str | None

    @property
    def id(self) -> str:
        return self.attempt.attempt_id

    def trajectory(self) -> hab.Trajectory:
        trajectory = self.run.trajectory(self.attempt)
        assert trajectory
        return trajectory

    def last_message_step(self) -> int:
        """The last step that was sent a message or a new prompt, or 0. A branch from an earlier step never gets it."""
        calls = read_calls(self.run, self.attempt)
        return max((call.step for call in calls if call.messages or call.prompts), default=0)


class Planner:
    """Gathers branches from the attempts of `run`. `plan` starts as that run's settings, changed by `options`."""

    def __init__(
        self, run: hab.Run, options: hab.RunOptions, *, calls_models: bool = True, has_control: bool = False
    ) -> None:
        self._setup = setup_of(run)
        self._settings: hab.Json = next(iter(options.options), {})
        for key in self._settings.keys() - hab_models.SETTINGS:
            hint = " `hab branch --system-prompt` tries another prompt." * key.endswith("prompt")
            raise hab.unknown("model option", key, hab_models.SETTINGS, f"The harness must stay as it was.{hint}")
        self.run, self.options = run, options
        #: Whether every plan that was admitted is the user's own, or they gave `--trust`.
        self.is_trusted = True
        self._classes = {each.name: each for each in options.harness if isinstance(each, type)}
        # A control keeps the original's settings, and its address too if the given ones may be for another model.
        kept = {key for key in self._settings if has_control and (options.model or key not in _NEUTRAL)}
        self._original = self.admit_plan(self._setup.path, self._settings.keys() - kept if calls_models else None)
        known = {agent.harness for agent in self._original.agents}
        for name in self._classes.keys() - known:
            raise hab.unknown("harness of this run", name, known)
        self.plan = self.with_settings(attrs.evolve(self._original, **_RESET_FIELDS, run_id=uuid.uuid4().hex))
        self._parents: dict[str, Parent] = {}
        self._tasks: dict[str, hab.Task] = {}

    def admit_plan(self, path: Path, replaced: Collection[str] | None = ()) -> Plan:
        """Read a plan, and check that it is trusted. The new run is signed as the user's own.

        So an untrusted plan first loses the settings that will not be used: its sources, and the model options that
        are `replaced`. None for `replaced` drops every address and key.
        """
        plan = read_plan(path)
        if not (plan.is_own or self.options.trust):
            self.is_trusted = False

            def without(options: hab.Json, names: Collection[str]) -> hab.Json:
                return {name: value for name, value in options.items() if name not in names}

            of_agents, of_judge = (CONNECTION, CONNECTION) if replaced is None else (replaced, ())
            plan = attrs.evolve(
                self._with_sandbox(plan),
                agents=tuple(attrs.evolve(each, options=without(each.options, of_agents)) for each in plan.agents),
                judge_options=without(plan.judge_options, of_judge),
                choice=attrs.evolve(plan.choice, selection=hab.Selection()),
                task_dirs={},
            )
        plan = trust.without_prices(trust.admit(plan, path, trust=self.options.trust), path)
        agents = tuple(attrs.evolve(each, factory=self._classes.get(each.harness)) for each in plan.agents)
        return attrs.evolve(plan, agents=agents, is_own=True)

    def _with_sandbox(self, plan: Plan) -> Plan:
        if not (name := self.options.sandbox):
            return plan
        return attrs.evolve(plan, sandbox=hab.SandboxSettings(name), runner=hab.registry().runner_for(name).name)

    def with_settings(self, plan: Plan) -> Plan:
        options = self.options
        given = {name: getattr(options, name) for name in ("attempts", "concurrency", "retries", "max_cost")}
        changes = {name: value for name, value in given.items() if value is not None}
        if options.concurrency:
            changes["adapts_concurrency"] = False
        return attrs.evolve(self._with_sandbox(plan), **changes)

    def admit(self, entry: query.Entry) -> Parent:
        """Raises `HabError` with the reason if the attempt cannot be played back."""
        attempt = entry.attempt
        trajectory, api = check_parent(entry)
        agent = next((each for each in self._original.agents if each.key == attempt.agent.key), None)
        if agent is None or agent.is_external:
            raise hab.HabError("The run does not say how to set up its agent's harness and model.")
        try:
            agent.harness_class()
        except hab.HabError as error:
            hint = "If it was given as a class, give that again in Python, as in hab.locate(run, harness=MyHarness)."
            raise hab.HabError(error.cause, f"{error.fix} {hint}") from error
        check_files(agent)
        if attempt.task_id not in self._tasks:
            self._tasks[attempt.task_id] = self._unchanged_task(attempt)
        return Parent(entry.run, attempt, agent, tuple(turn.reply.usage for turn in trajectory.turns), api)

    def _unchanged_task(self, attempt: hab.Attempt) -> hab.Task:
        """A rescored attempt has the hash of the task that graded it, which may have other inputs than it had."""
        if not (pinned := self._original.tasks.get(attempt.task_id)):
            raise hab.HabError(f"{self._setup.path} lacks its task as it was run.")
        task = self._setup.task(attempt.task_id)
        is_planned = task.id == attempt.task_id and (attempt.rescored_from or pinned == attempt.task_sha256)
        if not is_planned or not task.has_hash(pinned):
            raise hab.HabError(f"The files of its task, in {task.path}, have changed since it was run.")
        return task

    def map_parents[T](
        self, entries: Iterable[query.Entry], make: Callable[[Parent], T]
    ) -> tuple[dict[str, T], dict[str, str]]:
        """By attempt id, the result of `make` for each replayable attempt, and why each other attempt is not."""
        made, obstacles = {}, {}
        for entry in entries:
            try:
                made[entry.attempt.attempt_id] = make(self.admit(entry))
            except hab.HabError as error:
                obstacles[entry.attempt.attempt_id] = str(error)
        return made, obstacles

    def task(self, parent: Parent) -> hab.Task:
        return self._tasks[parent.attempt.task_id]

    def replay(self, parent: Parent) -> Branch:
        attempt = parent.attempt
        if attempt.journal is None and self.plan.judge_settings(self.task(parent)):
            raise hab.HabError("Its record lacks the judge's replies, so it cannot be graded without a call.")
        agent = attrs.evolve(
            parent.plan_agent, options=_with_address(parent.plan_agent.model, parent.plan_agent.options)
        )
        helpers = {name: _with_address(name, agent.helper_options(name)) for name in agent.helpers}
        agent = attrs.evolve(agent, helpers=helpers)
        return self._branch(parent, self._adopt(_with_api(agent, parent.api)), "replay")

    def live_agent(self, parent: Parent) -> Agent:
        """The parent's agent, with the model and settings that the user gave."""
        return self._agent(parent, self._model(parent), self._settings)

    def changes_model(self, parent: Parent) -> bool:
        """Whether `live_agent` has another model than the parent, or a setting that may make it act otherwise."""
        given = {key: value for key, value in self._settings.items() if key not in _NEUTRAL}
        own = parent.plan_agent
        changed = attrs.evolve(own, model=self._model(parent), options={**own.options, **given})
        return changed.fingerprint() != own.fingerprint()

    def control(self, parent: Parent, step: int) -> Branch:
        """Rollouts of the parent's own agent. It is reached as the user says, unless they named another model."""
        model = parent.plan_agent.model
        given = {key: value for key, value in self._settings.items() if key in _NEUTRAL}
        agent = self._agent(parent, model, given if self._model(parent) == model else {})
        return self._branch(parent, agent, "rollout", step)

    def _model(self, parent: Parent) -> str | None:
        return next(iter(self.options.model), parent.plan_agent.model)

    def _agent(self, parent: Parent, model: str | None, given: hab.Json) -> Agent:
        agent = parent.plan_agent
        if agent.model is None or model is None:
            raise hab.HabError("It used no model, so it has no step to continue from.")
        if model == agent.model:
            agent = attrs.evolve(agent, options={**agent.options, **given}, name="" if given else agent.name)
            return self._adopt(agent if "api" in given else _with_api(agent, parent.api))
        agent = with_model(agent, model)
        return self._adopt(attrs.evolve(agent, options={**agent.options, **given}, name=""))

    def fork(
        self, parent: Parent, step: int, edits: tuple[Edit, ...] = (), injection: Injection | None = None
    ) -> Branch:
        kind: BranchKind = "injection" if injection else "branch"
        return self._branch(parent, self.live_agent(parent), kind, step, edits, injection)

    def rollouts(self, parent: Parent) -> list[Branch]:
        """A rollout branch for each step."""
        agent = self.live_agent(parent)
        return [self._branch(parent, agent, "rollout", step) for step in range(1, len(parent.usages) + 1)]

    def _branch(
        self,
        parent: Parent,
        agent: Agent,
        kind: BranchKind,
        step: int | None = None,
        edits: tuple[Edit, ...] = (),
        injection: Injection | None = None,
    ) -> Branch:
        # `hab locate` finds the rollouts that it has stored by this id, so the formula must not change.
        changes = {"edits": edits, "injection": injection} if edits or injection else {}
        name = hashlib.sha256(repr((self.plan.run_id, parent.id, agent.key, step, changes)).encode()).hexdigest()[:16]
        # The new attempt inherits any slip or edit in the replayed steps.
        earlier, edited = parent.attempt.lineage, []
        if earlier:
            edited = [number for number in earlier.edited_steps if step is None or number < step]
        if not injection and earlier and earlier.injection and (step is None or earlier.injection.step < step):
            # It was tested with the parent's model. Another might fail without it.
            is_tested = parent.attempt.failed_by and not edits and agent.model == parent.plan_agent.model
            injection = attrs.evolve(earlier.injection, is_excused=not is_tested)
        lineage = hab.Lineage(
            kind=kind,
            branch_id=name,
            parent_id=parent.id,
            parent_run_id=self._original.run_id,
            step=step,
            edits=edits,
            edited_steps=(*edited, step) if step and "reply" in edits else tuple(edited),
            injection=injection,
        )
        self._parents[parent.id] = parent
        return Branch(lineage=lineage, task_id=parent.attempt.task_id, agent=agent.key)

    def _adopt(self, agent: Agent) -> Agent:
        """The plan's equivalent agent, which is added if there is none."""
        known = self.plan.agents
        if same := next((each for each in known if each.fingerprint() == agent.fingerprint()), None):
            return same
        (named,) = name_new(known, [agent], None)
        self.plan = attrs.evolve(self.plan, agents=(*known, named))
        return named

    def start(self, branches: Sequence[Branch], watcher: Watcher, serve: runs.Serve | None = None) -> Session | None:
        """Make the run at `--out`, and return it once it has ended. A dry run gives None."""
        out = self.begin(branches, watcher)
        return self.resume(out, watcher, serve) if out else None

    def begin(self, branches: Sequence[Branch], watcher: Watcher) -> Path | None:
        """Write the run at `--out`, with no attempt yet. A dry run gives None."""
        out = self.options.out
        assert out
        refuse_existing_run(out)
        self.plan = attrs.evolve(self.plan, branches=tuple(branches))
        if not runs.approve(self.plan, list(self._tasks.values()), self.options, watcher):
            return None
        self._create(out)
        return out

    def for_another_run(self, **changes: Any) -> Self:
        """A planner with the same parents and agents."""
        other = copy.copy(self)
        other.plan = attrs.evolve(self.plan, run_id=uuid.uuid4().hex, branches=(), **changes)
        return other

    def resume(self, path: Path, watcher: Watcher, serve: runs.Serve | None = None) -> Session | None:
        """Make the attempts of a run that was just written from an admitted plan."""
        classes = tuple(agent.factory for agent in self.plan.agents if agent.factory)
        return runs.resume(path, hab.RunOptions(harness=classes, trust=True), watcher, serve)

    def write(self, path: Path) -> None:
        """Store the plan: as a new run, or over the one that it was admitted from."""
        if not (path / "run.json").is_file():
            self._create(path)
            return
        with RunFolder.open(path, trust=True) as folder:
            self._fill(folder)

    def _create(self, out: Path) -> None:
        with build_folder(out) as draft, RunFolder.create(draft, self.plan) as folder:
            self._fill(folder)

    def _fill(self, folder: RunFolder) -> None:
        """Copy the parents, tasks and option files into the run, and write its plan last."""
        copy_parents(folder.run, self._parents.values())
        tasks = {parent.attempt.task_id: self.task(parent) for parent in self._parents.values()}
        folder.keep(*(task for task in tasks.values() if not folder.plan.tasks.get(task.id)))
        agents = copy_files(self.plan.agents, self._setup.path, folder.path)
        folder.plan = attrs.evolve(self.plan, agents=agents, tasks=folder.plan.tasks)
        folder.update()


def scored(run: hab.Run, where: Where, verdict: str | None = None, limit: int | None = None) -> list[query.Entry]:
    """The attempts that a command is to work on."""
    entries = [each for each in query.read([run], where) if each.attempt.status == "scored"]
    if not (chosen := [each for each in entries if verdict in (None, each.verdict)]):
        wanted = f"attempt whose verdict is {verdict}" if verdict else "scored attempt"
        raise hab.HabError(
            f"{run.path} has no {wanted}{f' among those with {where}' if where else ''}.", "See `hab report`."
        )
    return chosen[:limit]


def report_skipped(obstacles: Mapping[str, str]) -> None:
    for reason, names in query.split(obstacles, obstacles.__getitem__).items():
        say(f"Left out: {listed([name[:8] for name in names])}. {reason}")


def with_judge_address(plan: Plan) -> Plan:
    return attrs.evolve(plan, judge_options=_with_address(plan.judge, plan.judge_options))


def _with_address(model: str | None, options: hab.Json) -> hab.Json:
    with suppress(hab.HabError):
        if model is None or hab_models.resolve(model, {"base_url": options.get("base_url")}):
            return options
    return {**options, "base_url": _PLACEHOLDER_URL}


def _with_api(agent: Agent, api: str | None) -> Agent:
    """Set the recorded protocol, which may have been inferred from an address that this machine does not have."""
    settings = agent.settings()
    is_same = not settings or api in (None, settings.api)
    return agent if is_same else attrs.evolve(agent, options={**agent.options, "api": api})
