"""The dataset, the `environment_factory` and the reward for TRL's `GRPOTrainer`."""

import asyncio
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import hab
from hab_bash_loop.tools import BASH, WRITE_SUBMISSION
from hab_env.environment import Environment
from hab_env.episode import Episode
from hab_models import chat_messages as chat

#: TRL does not report whether the model ended a rollout or a limit cut it.
_STOP_REASON = "ended_by_trainer"


def dataset(env: Environment, split: str = "train", test_fraction: float | None = None) -> Any:
    """A `datasets.Dataset` with the `prompt` and the `task_id` of each task in the split."""
    import datasets  # type: ignore[import-untyped]  # TRL brings it.

    if not (task_ids := env.split(split, test_fraction)):
        raise hab.HabError(f"No task is in the {split} split.", "Choose more tasks, or another test_fraction.")
    system = chat.message(hab.Message("system", env.system_prompt))
    prompts = [[system, chat.message(hab.Message("user", env.task(each).instruction))] for each in task_ids]
    return datasets.Dataset.from_dict({"prompt": prompts, "task_id": task_ids})


def environment_factory(env: Environment) -> Callable[[], object]:
    """A factory for TRL's environments. TRL never closes one, so their last episodes end when `env` is closed."""
    has_answer_file = any(env.task(each).answer_path for each in env.task_ids)
    tools = [BASH, WRITE_SUBMISSION] if has_answer_file else [BASH]
    methods = {tool.name: _as_method(tool) for tool in tools}
    return type("HealthAgentBench", (_TrlEnvironment,), {"env": env, "tools": chat.tools(tools), **methods})


async def reward(
    prompts: Sequence[Any], completions: Sequence[Any], environments: Sequence[object], **_: object
) -> list[float | None]:
    """Finish and record each rollout's episode. It gives None for a rollout in an environment of another kind.

    TRL shows a tool's exception to the model and continues, so this is where a fault stops the training.
    """

    async def finish(trl_env: object, messages: list[Any]) -> float | None:
        if not isinstance(trl_env, _TrlEnvironment):
            return None
        return (await trl_env.episode.afinish(messages, tools=trl_env.tools, stop_reason=_STOP_REASON)).reward

    rollouts = zip(environments, prompts, completions, strict=True)
    return await asyncio.gather(*(finish(trl_env, [*prompt, *completion]) for trl_env, prompt, completion in rollouts))


class _TrlEnvironment:
    """The environment for one position in TRL's batch. TRL makes a tool of every public method but `reset`."""

    env: Environment
    tools: list[hab.Json]
    episode: Episode

    def reset(self, task_id: str, **_: object) -> None:
        """This does not wait, so a batch's sandboxes start while the model writes. An unfinished episode is dropped."""
        self.episode = self.env.episode(task_id)


def _as_method(tool: hab.Tool) -> Callable[..., Any]:
    """A method from whose signature and docstring `transformers` derives exactly this tool.

    It is asynchronous so that TRL runs a batch's calls together. It takes any arguments, so that a wrong call gets the
    answer that it would get in `hab run`.
    """

    async def method(self: _TrlEnvironment, /, **arguments: Any) -> str:
        return await self.episode.acall(tool.name, arguments)

    fields = tool.parameters["properties"]
    described = "".join(f"\n    {name}: {field['description']}" for name, field in fields.items())
    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=str) for name in fields]
    method.__name__, method.__doc__ = tool.name, f"{tool.description}\n\nArgs:{described}"
    method.__annotations__ = dict.fromkeys(fields, str)
    vars(method)["__signature__"] = inspect.Signature(
        [inspect.Parameter("self", inspect.Parameter.POSITIONAL_ONLY), *parameters]
    )
    return method
