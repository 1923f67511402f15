"""Support for plugins that ask a model questions, such as auditors and detectors."""

import json
import re
from collections.abc import Iterator, Sequence

from attrs import define

import hab
import hab_models
from hab.privacy import named_model
from hab.terminal import say
from hab_models.server_check import check_reply

_MAX_REPLY_CHARS = 100_000


@define
class CheckedModel(hab.Model):
    """Wraps a model to reject replies to a truncated prompt, and to track whether the last reply was complete."""

    model: hab.Model
    last_finish: str = "end"

    @property
    def settings(self) -> hab.ModelSettings:
        return self.model.settings

    @property
    def was_whole(self) -> bool:
        return self.last_finish in ("end", "tool_calls")

    async def complete(self, history: Sequence[hab.Event], tools: Sequence[hab.Tool] = ()) -> hab.Reply:
        reply = await self.model.complete(history, tools)
        await check_reply(self.model, history, reply)
        self.last_finish = reply.finish
        return reply

    async def gateway(self, sandbox: hab.Sandbox | None = None) -> hab.Gateway:
        return await self.model.gateway(sandbox)


def plugin_options(options: hab.Json) -> hab.Json:
    """The `--option` values that belong to the plugin rather than to its model."""
    return {key: value for key, value in options.items() if key not in hab_models.SETTINGS}


def options_affecting_answers(options: hab.Json) -> hab.Json:
    """The options that can change an answer. A stored answer is reused only while they stay the same."""
    sampling = {key: options[key] for key in ("reasoning_effort", "temperature", "extra_body") if key in options}
    return {**plugin_options(options), **sampling}


def choose_model(
    owner: str, needs_model: bool, model: str | None, options: hab.Json, *, restricted: bool
) -> hab.ModelSettings | None:
    """The model that `--model` and `--option` ask for. `owner` names the plugin, as in "auditor age-sex"."""
    settings = {key: value for key, value in options.items() if key in hab_models.SETTINGS}
    if not needs_model:
        if model or settings:
            raise hab.HabError(f"The {owner} uses no model.", "Leave out --model and the model's options.")
        return None
    chosen = hab_models.resolve(model or (named_model() if restricted else hab_models.default_model()), settings)
    if not model:
        say(f"Using the model {chosen.id}. --model chooses another.")
    return chosen


def objects_in(reply: str) -> Iterator[hab.Json]:
    """The JSON objects in a reply that may also contain prose or code fences. An oversized reply yields none."""
    decoder, end = json.JSONDecoder(strict=False), 0
    for opening in re.finditer(r'\{\s*"', reply) if len(reply) <= _MAX_REPLY_CHARS else ():
        if opening.start() >= end:
            try:
                fields, end = decoder.raw_decode(reply, opening.start())
            except ValueError:
                continue
            except RecursionError:
                return
            yield fields
