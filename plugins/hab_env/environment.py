"""A set of tasks on which the caller starts episodes."""

import weakref
from typing import Any, Self

import hab
import hab_models
from hab.cli import load_env_file
from hab.files import refuse_existing
from hab.record import splits
from hab.where import Where
from hab_env.engine_thread import EngineThread
from hab_env.episode import Episode

#: The arguments of `hab.run` that apply when the caller runs the model.
_ARGUMENTS = (
    *("suite", "source", "task", "where", "test_fraction", "index", "limit", "suite_options"),
    *("instruction", "options", "time_limit"),
    *("sandbox", "sandbox_options", "runner", "judge", "judge_options", "max_cost"),
    *("out", "name", "metadata", "share_restricted", "env_file"),
)
#: The options that have no effect, since the caller makes the requests.
_REQUEST_OPTIONS = {*hab_models.SETTINGS, "max_context_chars"}


class Environment:
    """An open run whose attempts are episodes. Any thread or event loop may use it, for many episodes at once.

    `model` is the name under which your model is recorded. With `graded`, an episode's reward is the suite's
    graded reward, if it has one. The other arguments are as for `hab.run`, and `options` are the bash loop's.
    """

    def __init__(self, *, model: str = "policy", graded: bool = True, **arguments: Any) -> None:
        for name in arguments.keys() - _ARGUMENTS:
            raise hab.unknown("argument of Environment", name, (*_ARGUMENTS, "model", "graded"))
        options = hab.RunOptions.of({"harness": "bash-loop", "model": model, "name": f"episodes {model}", **arguments})
        if len(options.model) != 1 or len(options.options) > 1 or len(options.instruction) > 1:
            cause = "An environment has one model, one set of options and one instruction."
            raise hab.HabError(cause, "Make an environment for each.")
        if unused := _REQUEST_OPTIONS.intersection(*options.options):
            raise hab.HabError(f"{min(unused)} has no effect, since you call the model.", "Set it in your own loop.")
        if options.out:
            refuse_existing(options.out, "Give another `out`, also when training resumes from a checkpoint.")
        load_env_file(options.env_file)
        self._engine = EngineThread(options)
        weakref.finalize(self, self._engine.stop)
        self._graded = graded
        self._session = self._engine.session
        #: The record, which grows as episodes end.
        self.run = self._session.folder.run
        self.task_ids = list(self._session.plan.tasks)
        self.system_prompt: str = vars(self._session.plan.agents[0].new_harness())["system_prompt"]

    def task(self, task_id: str) -> hab.Task:
        """The task as an episode is given it."""
        if task_id not in self._session.plan.tasks:
            raise hab.unknown("task of this environment", str(task_id), self.task_ids)
        return self._session.task(self._session.plan.agents[0].slot(task_id, 0))

    def split(self, name: str, test_fraction: float | None = None) -> list[str]:
        """The ids of the `train` or the `test` tasks. No patient is in both. `hab export` uses the same split."""
        if name not in splits.SPLITS:
            raise hab.unknown("split", name, splits.SPLITS)
        fraction = Where.of(self._session.plan.choice.where, test_fraction).test_fraction
        subjects = {each: splits.subject_of(each, self.task(each).metadata) for each in self.task_ids}
        return [each for each, subject in subjects.items() if splits.split_of(subject, fraction) == name]

    def episode(self, task_id: str) -> Episode:
        """Start an episode. This returns at once, while its sandbox starts."""
        attempt = self._engine.begin(self.task(task_id).id, graded=self._graded)
        return Episode(self, self._engine, attempt)

    def close(self) -> None:
        """Abandon the episodes that are not finished, and wait until nothing is left running."""
        self._engine.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
