"""The record of `hab optimize`, which a run stores beside its ledger."""

from typing import Any, Literal

from attrs import frozen

from hab.errors import HabError
from hab.files import dump_json, load_json, to_json, write_atomic
from hab.record.ledger import Run
from hab.record.upgrade import check_format

FILE = "optimization.json"
PROMPT_FILE = "prompt.md"
#: The name of the variant that has the starting prompt.
START = "start"
_FORMAT = 1


@frozen(kw_only=True)
class Candidate:
    """A prompt, and the variant of the same name. One that was rejected untried has no variant and no `text`."""

    name: str
    text: str | None
    parent: str | None = None
    status: Literal["pending", "accepted", "rejected"] = "pending"
    reason: str = ""
    #: Its mean graded reward on the validation tasks. The winner is chosen by this, so the winner's is too high.
    score: float | None = None


@frozen(kw_only=True)
class FinalTest:
    """The winner against the start on the test patients. The figures are those of `hab compare`."""

    outcome: Literal["better", "no_better", "worse"]
    measure: Literal["pass_rate", "mean_reward"]
    n_tasks: int
    start: float
    winner: float
    difference_ci: tuple[float, float] | None
    p_value: float
    #: What `hab compare` says of them.
    finding: str
    #: The start's and the winner's mean graded reward, if the suite has one.
    graded_rewards: tuple[float, float] | None = None


@frozen(kw_only=True)
class Optimization:
    """A search for a better prompt, as far as it has got."""

    #: What is searched: `instruction`, or an option of the harness.
    target: str
    #: The start comes first.
    candidates: tuple[Candidate, ...]
    #: It is set when the search ends. Any other than the start is then tested, and never replaced.
    winner: str | None = None
    stopped_because: str = ""
    test: FinalTest | None = None
    reflection_model: str
    reflection_cost_usd: float | None = 0.0
    max_attempts: int
    test_fraction: float
    train_tasks: tuple[str, ...]
    #: The training tasks that every accepted prompt is scored on.
    validation_tasks: tuple[str, ...]
    test_tasks: tuple[str, ...]
    #: Whether the prompts were derived from restricted data.
    restricted: bool

    @property
    def target_name(self) -> str:
        """What is searched, in words."""
        return "appended system prompt" if self.target == "append_system_prompt" else self.target.replace("_", " ")

    @property
    def is_finished(self) -> bool:
        return self.winner == START or self.test is not None

    @property
    def is_better(self) -> bool:
        """Whether the winner beat the start on the test patients, by more than chance explains."""
        return self.test is not None and self.test.outcome == "better"

    @property
    def prompt(self) -> str | None:
        """The winner's text."""
        return next((each.text for each in self.candidates if each.name == self.winner), None)


def read(run: Run) -> Optimization | None:
    """None unless `hab optimize` made the run."""
    if not (run.path / FILE).exists():
        return None
    path = run.file(FILE)
    try:
        stored = load_json(path.read_bytes(), dict[str, Any])
        check_format(stored, path, _FORMAT)
        return load_json(stored, Optimization)
    except ValueError as error:
        raise HabError(f"{path} is damaged ({error}).", "Restore it.") from error


def store(run: Run, found: Optimization) -> None:
    write_atomic(run.path / FILE, dump_json({"format": _FORMAT, **to_json(found)}, indent=2), sync=True)
