"""The one table of how an attempt can end, and what is then done with it. docs/reference/record.md shows it too.

The handling depends on the cause, so that what a model wrote is never sampled a second time:

- The agent: the answer that it left is scored.
- A transient fault, which does not depend on what the model wrote: the attempt is retried.
- Anything else: there is no verdict and no retry, since a retry could replace a fail with a pass.
"""

from enum import Enum, StrEnum
from typing import Self


class Handling(Enum):
    """What is done after an ending. Only `SCORED` gives a verdict."""

    SCORED = "scored"
    RETRIED = "retried"
    NO_VERDICT = "no verdict"
    REGRADED = "judged again"
    STOPS_RUN = "stops the run"
    CANCELLED = "left for `hab resume`"


class Ending(StrEnum):
    """A ledger's `stop_reason` or `error.kind`."""

    handling: Handling
    meaning: str

    def __new__(cls, value: str, handling: Handling, meaning: str) -> Self:
        member = str.__new__(cls, value)
        member._value_, member.handling, member.meaning = value, handling, meaning
        return member

    COMPLETED = "completed", Handling.SCORED, "The agent ended by itself"
    REFUSAL = "refusal", Handling.SCORED, "The provider said that the model refused"
    MAX_TOKENS = "max_tokens", Handling.SCORED, "The agent ended on a reply that reached its token limit"
    MAX_STEPS = "max_steps", Handling.SCORED, "The agent used up its steps"
    CONTEXT_OVERFLOW = "context_overflow", Handling.SCORED, "The provider said that the context was full"
    TIME_LIMIT = "time_limit", Handling.SCORED, "The agent used up its time"
    TOKEN_LIMIT = "token_limit", Handling.SCORED, "The agent used up its tokens"
    COST_LIMIT = "cost_limit", Handling.SCORED, "The agent used up its money"
    EXIT_STATUS = "exit_status", Handling.SCORED, "The agent's program exited with a status other than 0"
    KILLED = "killed", Handling.SCORED, "The agent's program killed itself, or used up the task's memory"
    EXCEPTION = "exception", Handling.SCORED, "The agent's own code raised an exception"
    INVALID_OUTPUT = "invalid_output", Handling.SCORED, "The provider or the harness rejected what the model wrote"

    RATE_LIMIT = "rate_limit", Handling.RETRIED, "The provider still throttled a call after backing off"
    PROVIDER = "provider", Handling.RETRIED, "A call failed, or its reply was not whole"
    SANDBOX = "sandbox", Handling.RETRIED, "The sandbox broke"
    SERVICE = "service", Handling.RETRIED, "A suite's service could not reach what it needs, such as its model"
    STARVED = "starved", Handling.RETRIED, "Other work took the agent's CPU, and the time could not be given back"
    DAMAGED = "damaged", Handling.RETRIED, "One of the attempt's own files was cut or changed"
    DIVERGED = "diverged", Handling.RETRIED, "A replay or a branch did not repeat its parent's steps"

    FILTERED = "filtered", Handling.NO_VERDICT, "The provider's filter refused the prompt"
    BAD_REQUEST = "bad_request", Handling.NO_VERDICT, "The provider or the gateway refused a call for another reason"
    HARNESS = "harness", Handling.NO_VERDICT, "The agent never reached its model, or its harness reported a fault"
    BUG = "bug", Handling.NO_VERDICT, "`hab` raised an exception, or a suite's service had no answer"
    VERIFIER = "verifier", Handling.NO_VERDICT, "The scorer broke"
    INPUTS_CHANGED = "inputs_changed", Handling.NO_VERDICT, "In rescoring, the task is not the one that the agent had"

    JUDGE = "judge", Handling.REGRADED, "The agent finished, and the judge or the check of its server did not"

    AUTH = "auth", Handling.STOPS_RUN, "The key was refused"
    UNKNOWN_MODEL = "unknown_model", Handling.STOPS_RUN, "The provider has no such model"
    CREDIT = "credit", Handling.STOPS_RUN, "The account is out of credit"
    BAD_SETTING = "bad_setting", Handling.STOPS_RUN, "The model refuses a setting, or a task's reward is not named"
    BAD_SERVER = "bad_server", Handling.STOPS_RUN, "The server drops tools, truncates prompts, or cannot parse calls"
    DISK = "disk", Handling.STOPS_RUN, "The run cannot be written"

    INTERRUPTED = "interrupted", Handling.CANCELLED, "You stopped the run"
    BUDGET = "budget", Handling.CANCELLED, "The run reached `--max-cost`"


_HANDLING = {ending.value: ending.handling for ending in Ending}


def fault_handling(kind: str) -> Handling:
    """A fault is never scored, whatever its name. A kind that a plugin defines is not assumed to be transient."""
    handling = _HANDLING.get(kind, Handling.NO_VERDICT)
    return Handling.NO_VERDICT if handling is Handling.SCORED else handling


def stop_handling(reason: str) -> Handling:
    """A harness may stop for a reason that it names itself, which is scored unless it is a fault's name."""
    return _HANDLING.get(reason, Handling.SCORED)
