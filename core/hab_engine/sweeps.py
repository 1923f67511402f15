"""Expanding the flags into the agents of a run, and giving each a unique name."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

import attrs

import hab
import hab_models
from hab.options import accepts
from hab.privacy import model_variable
from hab.terminal import warn
from hab_engine.building import read_instruction
from hab_engine.helpers import give_helpers, listed_helpers, with_helpers
from hab_engine.plan import CONNECTION, Agent, Instruction

_MAX_VARIANTS = 1000
_HELPER_KEYS = ("helper_model", "helper_options")


def listed_agents(listed: Sequence[hab.Json]) -> list[Agent]:
    """A job file's agents. Unless the harness takes them, `instruction`, `variant` and the helpers are the agent's."""
    agents = []
    paths = [Path(str(path)) for each in listed if (path := (each.get("options") or {}).get("instruction"))]
    for each in listed:
        options, harness = dict(each.get("options") or {}), hab.registry().harness_class(each["harness"])
        path, name = (None if accepts(harness, key) else options.pop(key, None) for key in ("instruction", "variant"))
        instruction = _instruction(Path(path), paths) if path else None
        helpers = listed_helpers(*(None if accepts(harness, key) else options.pop(key, None) for key in _HELPER_KEYS))
        agent = Agent(each["harness"], each.get("model"), options, name=name or "", instruction=instruction)
        agents.append(with_helpers(agent, *helpers))
    return agents


def sweep(bases: Sequence[Agent], given: hab.RunOptions) -> list[Agent]:
    """Every harness with every model, set of options and instruction. `bases` supply whatever was not given."""
    given = _with_folder_agent(given)
    if given.harness:
        bases = [agent for harness in given.harness for agent in _with_harness(bases, harness)]
    if not bases:
        fix = "Add --harness pi, or another that `hab plugins` lists. For your own, add --agent-dir and --command."
        raise hab.HabError("Say which agent to run.", fix)
    instructions: list[Instruction | None] = [_instruction(path, given.instruction) for path in given.instruction]
    if len(bases) * len(given.options) * len(given.model or [1]) * len(instructions or [1]) > _MAX_VARIANTS:
        raise hab.HabError(f"That makes over {_MAX_VARIANTS:,} variants.", "Sweep over fewer values.")
    agents, default = [], None
    for base, options in itertools.product(bases, given.options):
        # An option goes to the harnesses that take it. One that none takes goes to all, which refuse it.
        own = {k: v for k, v in options.items() if _takes(base, k) or not any(_takes(other, k) for other in bases)}
        if not _with_options(base, own).new_harness().needs_model:
            harness_options = {key: value for key, value in own.items() if key not in hab_models.SETTINGS}
            variants = [attrs.evolve(_with_options(base, harness_options), model=None)]
        else:
            if not given.model and not base.model and not default:
                default = hab_models.default_model()
                warn(f"Using the model {default}. Choose another with --model.")
            variants = [_with_options(with_model(base, name), own) for name in given.model or [base.model or default]]
            if not given.model and not base.model and not model_variable():
                variants = [attrs.evolve(variant, has_default_model=True) for variant in variants]
        for agent, instruction in itertools.product(variants, instructions or [base.instruction]):
            agents.append(attrs.evolve(agent, instruction=instruction))
    if given.model and not any(agent.model for agent in agents):
        warn("No harness here uses a model, so --model is ignored.")
    return give_helpers(agents, given)


def _with_folder_agent(given: hab.RunOptions) -> hab.RunOptions:
    """`--agent-dir` and `--command` are short for the harness `folder` with those options."""
    flags = {name: values for name in ("agent_dir", "command") if (values := getattr(given, name))}
    if not flags:
        return given
    combinations = itertools.product(given.options, *flags.values())
    options = tuple({**others, **dict(zip(flags, values, strict=True))} for others, *values in combinations)
    return attrs.evolve(given, harness=tuple(dict.fromkeys([*given.harness, "folder"])), options=options)


def name_new(existing: Sequence[Agent], agents: Sequence[Agent], name: str | None) -> tuple[Agent, ...]:
    """The agents that are not among the existing ones, each once and under a name that no other has."""
    known = {agent.fingerprint() for agent in existing}
    new = [agent for key, agent in {each.fingerprint(): each for each in agents}.items() if key not in known]
    if name and len(new) != 1:
        raise hab.HabError(f"--name names one new variant, and there are {len(new)}.", "Leave it out.")
    taken = Counter(str(agent) for agent in existing)
    if name in taken:
        raise hab.HabError(f"The run already has another variant named {name}.", "Choose another --name.")

    def candidates(agent: Agent) -> Iterator[str]:
        yield name or str(agent)
        described = f"{agent.name} {agent.variant().description}".strip()
        yield described
        yield f"{described} #{hashlib.sha256(agent.fingerprint().encode()).hexdigest()[:8]}"

    choices = [list(candidates(agent)) for agent in new]
    wanted = taken + Counter(choice for each in choices for choice in set(each))
    return tuple(
        attrs.evolve(agent, name=next(choice for choice in each if wanted[choice] == 1))
        for agent, each in zip(new, choices, strict=True)
    )


def _instruction(path: Path, given: Sequence[Path]) -> Instruction:
    """It is named by its file, and by its folder too if another that was given has the same name."""
    folder = path.absolute().parent
    has_namesake = any(other.stem == path.stem and other.absolute().parent != folder for other in given)
    return Instruction(f"{folder.name}/{path.stem}" if has_namesake else path.stem, read_instruction(path) or "")


def _takes(agent: Agent, option: str) -> bool:
    return option in hab_models.SETTINGS or accepts(agent.harness_class(), option)


def _with_options(agent: Agent, options: hab.Json) -> Agent:
    files = {key: kept for key, kept in agent.files.items() if key not in options}
    return attrs.evolve(agent, options={**agent.options, **options}, files=files)


def with_model(agent: Agent, model: str | None) -> Agent:
    """When a stored agent gets another model, it loses its price and, if the provider differs, its address."""
    if not agent.run.is_absolute() or agent.model in (None, model):
        return attrs.evolve(agent, model=model)
    is_same_provider = str(agent.model).partition("/")[0] == str(model).partition("/")[0]
    if not is_same_provider:  # Its helpers stay at the address that they shared with it.
        agent = attrs.evolve(agent, helpers={name: agent.helper_options(name) for name in agent.helpers})
    dropped = ("price", "base_model", *(() if is_same_provider else (*CONNECTION, "api")))
    return attrs.evolve(agent, model=model, options={k: v for k, v in agent.options.items() if k not in dropped})


def _with_harness(bases: Sequence[Agent], harness: str | type[hab.Harness]) -> list[Agent]:
    """The bases that have this harness, or else this harness with each base's model and instruction."""
    factory = None if isinstance(harness, str) else _checked(harness)
    name = harness if isinstance(harness, str) else harness.name
    same = [base for base in bases if base.harness == name]
    for base in () if same else [each for each in bases if each.model] or bases[:1] or [Agent(name)]:
        settings = {key: value for key, value in base.options.items() if key in hab_models.SETTINGS}
        same.append(attrs.evolve(base, harness=name, options=settings, files={}, name="", factory=None))
    return [attrs.evolve(agent, factory=factory or agent.factory) for agent in same]


def _checked(harness: type[hab.Harness]) -> type[hab.Harness]:
    if hab.Harness not in harness.__mro__ or not isinstance(getattr(harness, "name", None), str):
        raise hab.HabError(f"{harness.__name__} is not a harness.", 'Subclass hab.Harness, and set name = "my-agent".')
    try:
        installed = hab.registry().harness_class(harness.name)
    except hab.HabError:
        installed = harness
    if installed is not harness:
        cause = f"An installed harness has the name {harness.name}, so their attempts could not be distinguished."
        raise hab.HabError(cause, f"Give {harness.__name__} a name of its own.")
    return harness
