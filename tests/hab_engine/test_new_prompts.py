"""Which requests of a branch get its new prompts."""

import pytest

import hab
import hab_models
from hab.record.lineage import NewPrompt
from hab_engine.replay.prompts import Prompts
from hab_models.calls import Call
from hab_models.editing import Shown
from support.models import BASH

THOUGHT = hab.Reply(text="Earlier.", reasoning="Hmm.", native=({"type": "thinking"},))


def history(system, opening="Do the task.", *rest):
    return [*([hab.Message("system", system)] if system else []), hab.Message("user", opening), *rest]


def sent(fork, later, tools=(BASH,), model="openai/gpt-5"):
    prompts, shown = Prompts("the task\n"), [Shown(event, at) for at, event in enumerate(later)]
    prompts.add(NewPrompt(system="New.", instruction="this"), [*map(Shown, fork)], Call(None, fork, (BASH,)))
    prompts.apply(shown, Call(None, later, tools), hab_models.resolve(model))
    return [each.event for each in shown]


@pytest.mark.parametrize(
    ("own", "later", "tools", "texts"),
    [
        ("Old.", history("Old.", "A summary."), [BASH], ["New.", "A summary."]),
        ("At 9:00.", history("At 9:01.", "Do the task.", THOUGHT), [BASH], ["New.", "Do this.", "Earlier."]),
        ("Old.", history("Summarise.", "It read: Do the task."), [], ["Summarise.", "It read: Do this."]),
        ("Old.", history("Be a critic."), [BASH], ["Be a critic.", "Do this."]),
        (None, history(None), [BASH], ["New.", "Do this."]),
        (None, history(None, "Name this chat."), [], ["Name this chat."]),
    ],
)
def test_a_side_call_keeps_its_own_system_prompt(own, later, tools, texts):
    assert [event.text for event in sent(history(own), later, tools)] == texts


@pytest.mark.parametrize(("model", "kept"), [("claude-sonnet-5-5", ""), ("claude-haiku-4-5", "Hmm.")])
def test_thinking_that_was_signed_over_the_old_prompt_is_not_sent(model, kept):
    fork, live = history("Old.", "Do the task.", THOUGHT), hab.Reply(text="Live.", reasoning="So.", native=({},))
    *_, earlier, later = sent(fork, [*fork, live], model=model)
    assert (earlier.reasoning, later) == (kept, live)
