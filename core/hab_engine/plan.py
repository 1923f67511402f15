"""What a run is to do. It is stored as `run.json`, which is all that `hab resume` needs."""

import filecmp
import functools
import hashlib
import itertools
import json
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

import hab
import hab_models
from hab.cli import Choice
from hab.optimizing import SearchOptions
from hab.privacy import is_restricted, named_model
from hab.record.lineage import NewPrompt
from hab.record.variants import DEFAULT, Variant, VariantKey
from hab_engine.grading import judge_settings
from hab_models.hosts import host_named
from hab_models.settings import has_default_address, place_variables_in_use, provider_of

#: Options that only reach or price a model. They do not affect the agent, and may name a private host.
CONNECTION = ("base_url", "api_key_var", "headers", "price", "model_retries", "stall_timeout_sec")
_MAX_SHOWN_CHARS = 40


@frozen
class KeptFile:
    """A file that an option names. `path` is relative to the run, unless the file had to stay where it was."""

    path: str
    sha256: str
    #: The original's path, for a harness that may read the files beside it.
    source: str | None = None

    def location(self, run: Path) -> Path:
        """The original if it is unchanged, or else the run's copy."""
        with suppress(OSError):
            if self.source and filecmp.cmp(self.source, run / self.path, shallow=False):
                return Path(self.source)
        return run / self.path


@frozen
class Instruction:
    """A text that replaces each task's own instruction, and the name of its file."""

    name: str
    text: str


@frozen
class Agent:
    """All that is needed to start an agent: a harness and a model, the `options` of both, and an instruction.

    `name` is unique within a run. It may be empty if no other agent there has the same harness and model.
    """

    harness: str
    model: str | None = None
    options: hab.Json = field(factory=dict)
    name: str = field(default="", kw_only=True)
    instruction: Instruction | None = field(default=None, kw_only=True)
    files: Mapping[str, KeptFile] = field(factory=dict, kw_only=True, eq=False)
    #: The other models that it may call through the gateway, each with its own options.
    helpers: Mapping[str, hab.Json] = field(factory=dict, kw_only=True)
    #: The options whose values are hashed in its variant however short they are, as a model wrote them from tasks.
    written_options: tuple[str, ...] = field(default=(), kw_only=True, eq=False)
    #: The caller supplies the replies, as in the RL environment, so `model` is only a name.
    is_external: bool = field(default=False, kw_only=True)
    #: The user named no model, so it may not be given restricted text.
    has_default_model: bool = field(default=False, kw_only=True, eq=False)
    #: These two are not stored: the run's folder, and the harness's class if it is not installed.
    run: Path = field(default=Path(), kw_only=True, eq=False)
    factory: Any = field(default=None, kw_only=True, eq=False)

    def __str__(self) -> str:
        return str(self.variant())

    @property
    def key(self) -> VariantKey:
        return self.harness, self.model, self.name

    def fingerprint(self) -> str:
        """Equal for agents that behave the same, whatever they and their files are called."""
        options = _as_text(self.options) | {key: kept.sha256 for key, kept in self.files.items()}
        helpers = [{name: _as_text(own) for name, own in self.helpers.items()}] if self.helpers else []
        text = self.instruction and self.instruction.text
        return json.dumps([self.harness, self.model, options, text, *helpers], sort_keys=True)

    def slot(self, task_id: str, repeat: int) -> "Slot":
        return Slot(self.harness, self.model, task_id, repeat, self.name)

    def variant(self) -> Variant:
        """The description that its attempts record. A long option may hold anything, so it is hashed."""

        def shown(key: str) -> str:
            if kept := self.files.get(key):
                return f"{Path(kept.path).name}#{kept.sha256[:12]}"
            return (_hashed if key in self.written_options else _shortened)(self.options[key])

        options = {key: shown(key) for key in sorted(self.options) if key not in CONNECTION}
        options |= {"helper_models": ",".join(self.helpers)} if self.helpers else {}
        for name, own in self.helpers.items():
            options |= {f"{name}:{key}": _shortened(own[key]) for key in sorted(own) if key not in CONNECTION}
        instruction = self.instruction.name if self.instruction else DEFAULT
        return Variant(self.harness, self.model, options, instruction, self.name)

    def harness_class(self) -> type[hab.Harness]:
        found: type[hab.Harness] = self.factory or hab.registry().harness_class(self.harness)
        return found

    def new_harness(self) -> hab.Harness:
        own = {key: value for key, value in self.options.items() if key not in hab_models.SETTINGS}
        own |= {key: str(kept.location(self.run)) for key, kept in self.files.items()}
        if self.factory:
            return hab.configure(self.harness_class(), own, owner=self.harness)
        return hab.registry().harness(self.harness, own)

    def settings(self) -> hab.ModelSettings | None:
        if self.model is None or self.is_external:
            return None
        given = {key: value for key, value in self.options.items() if key in hab_models.SETTINGS}
        return hab_models.resolve(self.model, {**self.new_harness().model_options(self.model), **given})

    def helper_options(self, helper: str) -> hab.Json:
        """A helper at the main model's provider is reached as that model is, so no text goes to a default address."""
        if self.model is None or provider_of(helper) != provider_of(self.model):
            return self.helpers[helper]
        main = {**self.new_harness().model_options(self.model), **self.options}
        own = self.helpers[helper]
        # A key or a header for one address must not be sent to another.
        shared = () if "base_url" in own else [key for key in (*CONNECTION, "api") if key != "price"]
        return {**{key: main[key] for key in shared if key in main}, **own}

    def all_settings(self) -> list[hab.ModelSettings]:
        """Those of its model, and then those of its helpers."""
        if (main := self.settings()) is None:
            return []
        return [main, *(hab_models.resolve(name, self.helper_options(name)) for name in self.helpers)]

    def prices(self, settings: hab.ModelSettings | None = None) -> tuple[float, float] | None:
        """Dollars for a million input tokens and a million output tokens, if its model or that helper has a price."""
        if (settings := settings or self.settings()) is None:
            return None
        # Price a thousand tokens, since a million in one request may fall in a higher tier.
        taken, given = (hab_models.cost(settings, usage) for usage in (hab.Usage(1000), hab.Usage(0, 1000)))
        return None if taken is None or given is None else (taken * 1000, given * 1000)


def _as_text(options: hab.Json) -> dict[str, str]:
    return {key: value if isinstance(value, str) else json.dumps(value) for key, value in options.items()}


def _shortened(value: object) -> str:
    text = str(value)
    return text if len(text) <= _MAX_SHOWN_CHARS else _hashed(text)


def _hashed(value: object) -> str:
    return f"#{hashlib.sha256(str(value).encode()).hexdigest()[:12]}"


@frozen
class Slot:
    """A place for one scored attempt."""

    harness: str
    model: str | None
    task_id: str
    repeat: int
    variant: str = ""
    branch: str = ""

    @property
    def agent(self) -> VariantKey:
        return self.harness, self.model, self.variant

    @classmethod
    def of(cls, attempt: hab.Attempt) -> "Slot":
        branch = attempt.lineage.branch_id if attempt.lineage else ""
        return cls(attempt.harness, attempt.model, attempt.task_id, attempt.repeat, attempt.agent.name, branch)


@frozen(kw_only=True)
class Branch:
    """A start that attempts share: the parent's steps before `step`. With no `step` it is a replay of them all.

    At that step the model is first sent `message`, or `reply` is given in place of its own. From then on it is sent
    `prompt`.
    """

    lineage: hab.Lineage
    task_id: str
    agent: VariantKey
    message: str | None = None
    reply: hab.Reply | None = None
    prompt: NewPrompt | None = None
    #: None means the plan's `attempts`.
    attempts: int | None = None

    @property
    def id(self) -> str:
        return self.lineage.branch_id

    @property
    def step(self) -> int | None:
        return self.lineage.step

    def slot(self, repeat: int) -> Slot:
        harness, model, variant = self.agent
        return Slot(harness, model, self.task_id, repeat, variant, self.id)


@frozen(kw_only=True)
class SearchPlan:
    """The attempts of a run whose variants `hab optimize` adds, and tries on a few tasks each."""

    slots: tuple[Slot, ...] = ()
    #: An attempt at any other task helped to choose the variants, so it does not estimate their rates.
    test_tasks: tuple[str, ...] = ()
    options: SearchOptions = field(factory=SearchOptions)
    #: The flags of `hab run` that it began with, as typed.
    flags: Mapping[str, tuple[str, ...]] = field(factory=dict)


@frozen(kw_only=True)
class Plan:
    """`tasks` gives each task's hash, or None until the run has a copy: built by `choice`, or from `task_dirs`."""

    run_id: str = field(factory=lambda: uuid.uuid4().hex)
    agents: tuple[Agent, ...] = ()
    tasks: Mapping[str, str | None] = field(factory=dict)
    choice: Choice = field(factory=Choice)
    task_dirs: Mapping[str, Path] = field(factory=dict)
    attempts: int = 1
    concurrency: int = 4
    #: The user chose no concurrency, so fewer run at once where they would compete for the CPU.
    adapts_concurrency: bool = False
    retries: int = 2
    shard: tuple[int, int] = (1, 1)
    runner: str = "harbor"
    sandbox: hab.SandboxSettings = hab.SandboxSettings("")
    judge: str | None = None
    judge_options: hab.Json = field(factory=dict)
    max_cost: float | None = None
    attempt_max_cost: float | None = None
    attempt_max_tokens: int | None = None
    time_limit: float | None = None
    until_failures: int = 0
    until_passes: int = 0
    metadata: hab.Json = field(factory=dict)
    share_restricted: bool = False
    #: The providers whose address has come from a variable in this run. A later shell may lack it.
    own_addresses: tuple[str, ...] = field(default=(), eq=False)
    #: Likewise, the names of the variables that have chosen a cloud's region or account.
    place_variables: tuple[str, ...] = field(default=(), eq=False)
    #: If there are any, the run makes attempts only from these.
    branches: tuple[Branch, ...] = ()
    #: If there is one, the run makes only its attempts.
    search: SearchPlan | None = None
    #: The user made or trusted it. This is stored as a signature, which nobody else can write.
    is_own: bool = field(default=True, eq=False)

    @property
    def sampling(self) -> str:
        return "until-failures" if self.until_failures else "until-passes" if self.until_passes else "fixed"

    def sampling_of(self, task_id: str) -> str:
        """How the attempts at a task came to be made. Reports mark any but `fixed` as biased."""
        return "search" if self.search and task_id not in self.search.test_tasks else self.sampling

    def slots(self) -> Iterator[Slot]:
        """This shard's slots. Every task comes once before any comes twice, so a short run covers many tasks."""
        if self.search:
            yield from self.search.slots
            return
        rounds = itertools.zip_longest(*(map(b.slot, range(b.attempts or self.attempts)) for b in self.branches))
        yield from filter(None, itertools.chain.from_iterable(rounds))
        index, shards = self.shard
        for repeat in range(0 if self.branches else self.attempts):
            for position, task_id in enumerate(self.tasks):
                if (repeat * len(self.tasks) + position) % shards == index - 1:
                    yield from (agent.slot(task_id, repeat) for agent in self.agents)

    def task_ids(self) -> list[str]:
        """The tasks that this shard needs."""
        return list(self.tasks if self.search else dict.fromkeys(slot.task_id for slot in self.slots()))

    def agent(self, slot: Slot) -> Agent:
        return next(each for each in self.agents if each.key == slot.agent)

    def branch(self, slot: Slot) -> Branch | None:
        return self._branches_by_id[slot.branch] if slot.branch else None

    def is_replay(self, slot: Slot) -> bool:
        """Whether the slot's attempt calls no model and no judge."""
        return (branch := self.branch(slot)) is not None and branch.step is None

    @functools.cached_property
    def _branches_by_id(self) -> dict[str, Branch]:
        return {branch.id: branch for branch in self.branches}

    def judge_settings(self, task: hab.Task) -> hab.ModelSettings | None:
        plan = self.with_named_judge([task])
        return judge_settings(task, plan.judge, plan.judge_options)

    def with_named_judge(self, tasks: Iterable[hab.Task]) -> "Plan":
        """Restricted tasks get `--judge` or HAB_MODEL, by default at the address where the run's agents reach it."""
        restricted = (task for task in tasks if is_restricted(task.metadata))
        if not any(hab.registry().suite(task.suite).default_judge(task) for task in restricted):
            return self
        judge = self.judge or named_model("--judge")
        if "base_url" in self.judge_options:
            return evolve(self, judge=judge)
        options = next((agent.options for agent in self.agents if agent.model == judge), {})
        connection = {key: value for key, value in options.items() if key in (*CONNECTION, "api", "base_model")}
        return evolve(self, judge=judge, judge_options={**connection, **self.judge_options})

    def check_address(self, model: hab.ModelSettings, tasks: Iterable[hab.Task]) -> None:
        """Restricted text never falls back on another host, region or account because a variable has been lost."""
        host, unset = host_named(model.provider), set(self.place_variables) - place_variables_in_use()
        lost = [host.url_variable] if model.provider in self.own_addresses else []
        lost += [name for name in host.place_variables if name in unset]
        if lost and has_default_address(model) and any(is_restricted(task.metadata) for task in tasks):
            raise hab.HabError(
                f"The run has used {lost[0]}. Without that, its restricted data would go to {model.base_url}.",
                f"Set {lost[0]} to what you mean.",
            )
