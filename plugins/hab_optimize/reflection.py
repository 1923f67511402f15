"""Asking a model for a new prompt. Each reply is logged, so that a resumed search pays for none again."""

import re
from importlib.resources import files

import attrs
from attrs import frozen

import hab
import hab_models
from hab.files import append_json, decode, load_json, read_log, to_json
from hab.optimizing import SearchOptions
from hab.record.upgrade import check_format
from hab_engine.plan import Plan
from hab_engine.session import Session
from hab_models.asking import CheckedModel
from hab_models.budget import BudgetMeter
from hab_optimize.attempts import Paused

_LOG, _FORMAT = "reflections.jsonl", 1
#: These suit the agent's turns, and might cut a whole prompt short or make every one the same.
_NOT_INHERITED = ("max_tokens", "temperature")
_TAGGED = re.compile(r".*<(?:new_)?prompt>(.*?)</(?:new_)?prompt>", re.DOTALL)
_FENCE = re.compile(r"^```.*$", re.MULTILINE)


@frozen(kw_only=True)
class _Call:
    """A line of the log. `reply` is None if the call failed, and empty if the reply was cut short or refused."""

    model: str
    request: str
    reply: str | None
    usage: hab.Usage


def reflection_settings(plan: Plan, search: SearchOptions) -> hab.ModelSettings:
    """The agent's model, or a named one. Like a helper model, it shares the agent's address if it shares its provider.

    So no text goes to a model or an address that the user has not chosen.
    """
    agent, given = plan.agents[0], search.reflection_options
    if (name := search.reflection_model or agent.model) is None:
        fix = "Give an agent that a prompt can change, or name the model that writes prompts with --reflection-model."
        raise hab.HabError(f"{agent.harness} uses no model.", fix)
    for key in given.keys() - hab_models.SETTINGS:
        raise hab.unknown("model option", key, hab_models.SETTINGS)
    if name == agent.model and "base_url" not in given:
        own = {**agent.new_harness().model_options(name), **agent.options}
        given = {key: own[key] for key in own if key in hab_models.SETTINGS and key not in _NOT_INHERITED} | {**given}
    settings = hab_models.resolve(name, attrs.evolve(agent, helpers={name: given}).helper_options(name))
    if plan.max_cost is not None and hab_models.cost(settings, hab.Usage(1, 1)) is None:
        raise hab.HabError(
            f"The price of {settings.id} is unknown, so a cost limit cannot hold.",
            """Give it in dollars a million tokens: --reflection-option 'price={"input": 3, "output": 15}'.""",
        )
    return settings


class Reflector:
    """Gives the logged replies again, in order, and then asks the model."""

    def __init__(self, session: Session, settings: hab.ModelSettings) -> None:
        self._session, self._settings, self._log = session, settings, session.folder.path / _LOG
        calls = [self._parse(line) for line in read_log(self._log)]
        answered = [call for call in calls if call.reply is not None]
        self.replies = [call.reply or "" for call in answered]
        #: The replies that a model gave before this one took over.
        self.n_inherited = max((n for n, call in enumerate(answered, 1) if call.model != settings.id), default=0)
        self.usage = sum((call.usage for call in calls), hab.Usage())
        session.budget.add(self.usage)

    def _parse(self, line: hab.Json) -> _Call:
        check_format(line, self._log, _FORMAT)
        try:
            return load_json(line, _Call)
        except ValueError as error:
            raise hab.HabError(f"{self._log} is damaged ({error}).", "Restore it.") from error

    async def ask(self, request: str) -> None:
        """Add the model's reply to `replies`."""
        system = (files("hab_optimize") / "reflection.md").read_text("utf-8")
        meter, text = BudgetMeter(self._session.budget), None
        try:
            async with self._session.providers.model(self._settings, meter) as model:
                assert model
                checked, history = CheckedModel(model), [hab.Message("system", system), hab.Message("user", request)]
                if (reply := await self._session.unless_interrupted(lambda: checked.complete(history))) is None:
                    raise Paused("Interrupted.")
                text = hab.redact(reply.text) if checked.was_whole else ""
                self.replies.append(text)
        except (hab.Fault, hab.Stop) as error:
            if not (isinstance(error, hab.Fault) and error.kind == hab.Ending.FILTERED):
                raise Paused(f"{self._settings.id} wrote no prompt. {error}") from error
            # The same request would be refused for ever, and the next one is about other patients.
            self.replies.append(text := "")
        finally:
            self.usage += meter.usage
            call = _Call(model=self._settings.id, request=request, reply=text, usage=meter.usage)
            append_json(self._log, {"format": _FORMAT, **to_json(call)}, sync=True)


def prompt_in(reply: str) -> str:
    """The text between the tags, or else in the only code block. Any other reply may be a refusal or an analysis."""
    tagged, parts = _TAGGED.match(reply), _FENCE.split(reply)
    text = tagged[1] if tagged else parts[1] if len(parts) == 3 else ""
    # As a file of it would be read, so that the printed command gives the agent the same text.
    return decode(text.encode(errors="replace")).replace("\0", "").strip()
