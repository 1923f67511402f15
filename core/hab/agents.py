"""The `Harness` protocol, and the sandbox and model that a harness is given."""

import os
import shutil
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Protocol

from attrs import field, frozen

from hab.conversation import Event, Json, Reply, Tool
from hab.record.recorder import Recorder

type Api = Literal["messages", "chat", "responses"]


@frozen
class Output:
    """A finished command. `text` is standard output and error together, with invalid bytes replaced.

    If the output is long, `text` has its start and end around a marker, and `omitted` counts the bytes left out.
    """

    text: str
    exit_code: int
    timed_out: bool = False
    omitted: int = 0


@frozen
class Toolkit:
    """Programs that a harness needs in its sandbox: installed once on the host, cached, and read-only inside.

    `install(folder, machine)` fills an empty folder with Linux builds for `machine` (`x86_64` or `aarch64`),
    whatever the host is. The folder appears at `path`, and its `bin` is on the sandbox's PATH. A new `version`
    is installed separately. A toolkit that fits one version of Python is made for the host's, and `for_python("3.11")`
    gives the one for a container's.
    """

    name: str
    version: str
    install: Callable[[Path, str], None]
    for_python: Callable[[str], "Toolkit"] | None = field(default=None, kw_only=True)

    @property
    def path(self) -> str:
        return f"/opt/hab/{self.name}"


class Sandbox(Protocol):
    """One attempt's sealed Linux machine, with bash, grep and python3. A broken sandbox raises `Fault`."""

    async def run(
        self,
        command: str,
        *,
        timeout_sec: float | None = None,
        env: Mapping[str, str] | None = None,
        max_bytes: int = 1 << 20,
    ) -> Output:
        """Run `command` in bash, in the task's working directory, with nothing on standard input.

        After `timeout_sec`, or on cancellation, the command is killed. Its background processes keep running.
        """

    async def stream(
        self,
        command: str,
        on_line: Callable[[str], None],
        *,
        timeout_sec: float | None = None,
        env: Mapping[str, str] | None = None,
    ) -> Output:
        """Like `run`, but pass each line of standard output to `on_line`. The result holds standard error.

        `on_line` must not block. If it raises, the command is killed and the exception is raised here.
        """

    async def put(self, path: str, data: bytes, *, executable: bool = False) -> None:
        """Write a file and any missing folders. Raises `OSError` if the agent has made that impossible."""

    async def get(self, path: str, *, max_bytes: int = 64 << 20) -> bytes | None:
        """Read a regular file. A missing or larger file, a link or a pipe gives None."""

    async def expose(self, port: int) -> int:
        """Make a server on the host's 127.0.0.1 reachable inside. Returns its port on the sandbox's 127.0.0.1."""

    def starved_sec(self) -> float:
        """Seconds that its commands have waited for a CPU because of other work. The time limit is extended by this."""
        return 0.0


@frozen(kw_only=True)
class ModelSettings:
    """How to reach a model. It holds the name of the key's variable and never the key, so it can be stored."""

    provider: str
    name: str
    api: Annotated[Api, "The API that the server speaks."]
    base_url: Annotated[str, "The server's address. A query in it is sent with every request."]
    api_key_var: Annotated[str, "The environment variable that holds the API key."]
    headers: Annotated[
        Mapping[str, str], "Extra HTTP headers. ${NAME} in a value is read from the environment and kept secret."
    ] = field(factory=dict)
    reasoning_effort: Annotated[
        str | None, "none, low, medium, high, or another level that the model has. Default: the model's."
    ] = None
    max_tokens: Annotated[
        int | None, "Maximum output tokens in one turn. Default: 32,000 with the messages API, else no limit."
    ] = None
    temperature: Annotated[float | None, "From 0 to 2, if the model accepts one. Default: the model's."] = None
    price: Annotated[
        Mapping[str, float] | None,
        "Dollars per million tokens, with the keys input and output, and optionally cached and cache_write.",
    ] = None
    extra_body: Annotated[Json, "Fields to set in every request. null removes a field."] = field(factory=dict)
    model_retries: Annotated[int, "How many times a failed call is retried."] = 6
    stall_timeout_sec: Annotated[float, "Seconds of silence after which a stream counts as stalled."] = 300
    base_model: Annotated[
        str | None, "The maker's name for the model, where a deployment's name or an ARN does not give it."
    ] = None
    token_ids: Annotated[
        bool, "Record each turn's token ids and log-probabilities. The server must give them, as vLLM does."
    ] = False

    @property
    def id(self) -> str:
        return f"{self.provider}/{self.name}"


@frozen
class Gateway:
    """The base URL and API key for an agent's own client. Both expire when the attempt ends.

    As in the SDKs, `url` ends in `/v1` for `chat` and `responses`, and does not for `messages`. `helpers` has one of
    these for each `--helper-model`.
    """

    url: str
    token: str
    api: Api
    model: str
    helpers: tuple["Gateway", ...] = ()


class Model(Protocol):
    """The attempt's model. Direct calls and gateway calls are both retried, counted, budgeted and recorded."""

    @property
    def settings(self) -> ModelSettings: ...

    async def complete(self, history: Sequence[Event], tools: Sequence[Tool] = ()) -> Reply:
        """The next turn. Raises `Stop` when the context or a limit is used up, and `Fault` when the provider fails."""

    async def gateway(self, sandbox: Sandbox | None = None) -> Gateway:
        """An endpoint for an agent that has its own client, reachable inside `sandbox` or else on the host."""


class Harness(Protocol):
    """An agent. Subclass this, name it, and write `run`.

    Each attempt gets a new instance. The constructor's keyword arguments are the harness's `--option`s, converted to
    their annotated types. Annotate one as `Annotated[int, "Its meaning."]` to describe it in `hab options`.
    A `name` that ends in a colon is a family: `--harness name:x` passes `"x"` as the first argument.
    """

    name: str
    version: str = "unknown"
    #: The trace's `harness`, if it differs from `name`.
    trace_name: str | None = None
    needs_model: bool = True
    #: False if it calls its provider directly with a real key. Cost then comes from its steps, and limits are refused.
    is_metered: bool = True
    #: True if `run` handles all of the model's mistakes, so that an exception is a bug and not a failed attempt.
    exceptions_are_bugs: bool = False
    #: False if it never calls another model through the gateway, so that `--helper-model` passes it by.
    takes_helpers: bool = True

    def toolkits(self) -> Sequence[Toolkit]:
        """What to install before the first attempt."""
        return ()

    @classmethod
    def keep_file(cls, option: str, value: str, folder: Path) -> Path | None:
        """If an option's value names a file, copy it into the empty `folder` and return the copy's path. Else None.

        The run stores `folder`, and the harness is given the copy's path. Override this to remove keys, or to copy the
        file's dependencies too. A file named `.source` there is left out of the hash that distinguishes variants.
        """
        is_document = os.path.isfile(value) and (Path(value).suffix or not os.access(value, os.X_OK))  # noqa: PTH113
        return Path(shutil.copyfile(value, folder / Path(value).name)) if is_document else None

    def model_options(self, model: str) -> Json:
        """Fields of `ModelSettings` that this harness knows or needs for `model`. The user's options override them."""
        return {}

    def check(self, sandbox: str, model: ModelSettings | None) -> None:
        """Raise `HabError` before the run if the harness cannot work with this sandbox or model."""
        return

    @abstractmethod
    async def run(self, instruction: str, sandbox: Sandbox, model: Model, recorder: Recorder) -> None:
        """Work on the task until done. The answer is whatever the sandbox then holds.

        Raise `Stop` when the agent reaches one of its limits, and do not catch the model's `Stop` or `Fault`. Once the
        model has replied, any other exception also counts as the agent ending itself, and its answer is scored. The
        trajectory is derived from the requests to the model, so using `recorder` is optional.
        """
