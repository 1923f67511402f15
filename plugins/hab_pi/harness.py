"""Running Pi in the sandbox, with the gateway as its only provider."""

import asyncio
import re
import shlex
from pathlib import Path
from typing import Annotated

import hab
from hab.files import dump_json
from hab.files.text import read_prompt
from hab_pi.addons import copy_addons, find_addons
from hab_pi.catalogue import built_in_traits, require_known
from hab_pi.events import EventReader
from hab_pi.models_json import ModelsJson, copy_models
from hab_toolkits import npm_toolkit

VERSION = "1.10.0"
_PACKAGE = "@earendil-works/pi-coding-agent"
TOOLKIT = npm_toolkit("pi", f"{_PACKAGE}@{VERSION}", node="22.19")
FLAGS = (
    *("--print", "--mode", "json", "--no-session", "--no-approve"),
    *("--no-extensions", "--no-skills", "--no-prompt-templates", "--no-context-files", "--no-mcp"),
)
QUIET = {"PI_OFFLINE": "1", "PI_SKIP_VERSION_CHECK": "1", "PI_TELEMETRY": "0"}
# The gateway may be silent for as long as a provider makes it wait.
SETTINGS = {"httpIdleTimeoutMs": "disabled", "cacheWarming": "off", "transport": "sse"}

_CATALOGUES = f"{TOOLKIT.path}/node_modules/@earendil-works/pi-ai/dist/providers/data"
_FOLDER = "/tmp/hab-pi"
_THINKING = {"none": "off"} | {level: level for level in ("minimal", "low", "medium", "high", "xhigh", "max")}


class Pi(hab.Harness):
    """The Pi coding agent."""

    name = "pi"
    version = VERSION
    exceptions_are_bugs = True

    def __init__(
        self,
        pi_models: Annotated[str | hab.Json | None, "Pi's models.json for custom providers, as JSON or a path."] = None,
        pi_extension: Annotated[
            str | list[str] | None,
            "Extensions, separated by commas: an npm package (name@1.2.3), a script, or ./folder.",
        ] = None,
        compaction: Annotated[bool, "Whether Pi replaces old steps with a summary when its context fills."] = True,
        pi_skills: Annotated[
            str | list[str] | None,
            "Skills, separated by commas: a folder with a SKILL.md, or a folder of such folders.",
        ] = None,
        pi_version: Annotated[str, "The exact version of Pi to install."] = VERSION,
        system_prompt: Annotated[str | None, "Text or a file that replaces Pi's system prompt."] = None,
        append_system_prompt: Annotated[str | None, "Text or a file that is added to Pi's system prompt."] = None,
    ) -> None:
        # With a range or a tag, attempts with the same label could run different versions.
        if not re.fullmatch(r"\d+\.\d+\.\d+(-[\w.]+)?", pi_version):
            raise hab.HabError(f"pi_version cannot be {pi_version!r}.", f"Give one exact version, such as {VERSION}.")
        self.version = pi_version
        self._models_json = ModelsJson.read(pi_models)
        self._addons = {
            "--extension": find_addons(pi_extension, "extension"),
            "--skill": find_addons(pi_skills, "skill"),
        }
        prompts = {"system-prompt": system_prompt, "append-system-prompt": append_system_prompt}
        self._prompts = {flag: read_prompt(given) for flag, given in prompts.items() if given is not None}
        self._compaction = compaction

    @classmethod
    def keep_file(cls, option: str, value: str, folder: Path) -> Path | None:
        if option == "pi_models":
            return copy_models(value, folder) if value else None
        if option in ("pi_extension", "pi_skills"):
            return copy_addons(value, folder, "skill" if option == "pi_skills" else "extension")
        return super().keep_file(option, value, folder) if option.endswith("system_prompt") else None

    def toolkits(self) -> list[hab.Toolkit]:
        pi = npm_toolkit(TOOLKIT.name, f"{_PACKAGE}@{self.version}", node="22.19")
        return [pi, *(addon.toolkit for addons in self._addons.values() for addon in addons)]

    def model_options(self, model: str) -> hab.Json:
        return self._models_json.for_host(model)

    def check(self, sandbox: str, model: hab.ModelSettings | None) -> None:
        if model and model.reasoning_effort and model.reasoning_effort not in _THINKING:
            raise hab.unknown("reasoning_effort of Pi", model.reasoning_effort, _THINKING)
        if model and model.provider not in self._models_json.providers:
            require_known(model)

    async def run(self, instruction: str, sandbox: hab.Sandbox, model: hab.Model, recorder: hab.Recorder) -> None:
        settings = model.settings
        gateway, traits = await asyncio.gather(model.gateway(sandbox), built_in_traits(settings, sandbox, _CATALOGUES))
        # The gateway retries and backs off, but only Pi can retry a stream that broke halfway.
        retry = {"maxRetries": settings.model_retries, "baseDelayMs": 1}
        files = {
            "models.json": dump_json(self._models_json.for_sandbox(settings, gateway, traits)),
            "settings.json": dump_json({**SETTINGS, "retry": retry, "compaction": {"enabled": self._compaction}}),
            # Sent on standard input, since an argument is limited in length and a leading "-" or "@" is special.
            "instruction.md": instruction.encode(),
            **{f"{flag}.md": text.encode() for flag, text in self._prompts.items()},
        }
        await asyncio.gather(*(sandbox.put(f"{_FOLDER}/{name}", data) for name, data in files.items()))

        command = [f"{TOOLKIT.path}/bin/pi", *FLAGS, "--provider", settings.provider, "--model", gateway.model]
        command += ["--thinking", _THINKING[settings.reasoning_effort]] if settings.reasoning_effort else []
        command += [word for flag, addons in self._addons.items() for each in addons for word in (flag, each.path)]
        command += [word for flag in self._prompts for word in (f"--{flag}", f"{_FOLDER}/{flag}.md")]
        events = EventReader(recorder, settings)
        output = await sandbox.stream(
            f"exec {TOOLKIT.path}/bin/node {shlex.join(command)} <{_FOLDER}/instruction.md",
            events.read,
            env={**QUIET, "PI_CODING_AGENT_DIR": _FOLDER},
        )
        events.finish(output)
