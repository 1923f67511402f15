"""The text that a search changes: which it is, how it starts, and how an agent is given another."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import attrs

import hab
import hab_models
from hab.files import write_atomic
from hab.files.text import read_prompt
from hab.options import accepts, declared_options, takes_path
from hab_engine.building import OWN_INSTRUCTION
from hab_engine.option_files import keep_files
from hab_engine.plan import Agent, Instruction

INSTRUCTION = "instruction"
_SYSTEM, _APPENDED = "system_prompt", "append_system_prompt"


def choose_target(agent: Agent, asked: str | None, tasks: Sequence[hab.Task]) -> str:
    """By default the system prompt if its text is known, else an addition to it, else the instruction."""
    harness = agent.harness_class()
    declared, _ = declared_options(harness)
    if asked and asked != INSTRUCTION and (asked in hab_models.SETTINGS or not accepts(harness, asked)):
        raise hab.unknown("target", asked, [INSTRUCTION, *(name for name in declared if "prompt" in name)])
    if asked in declared and not isinstance(declared[asked].default, str | Path | None):
        raise hab.HabError(f"The option {asked} is not a text.", "Give --target a prompt's option, or instruction.")
    if asked == _SYSTEM and not _option_text(agent, _SYSTEM):
        raise hab.HabError(
            f"{agent.harness} does not say what its own system prompt is, so there is none to start from.",
            f"Give one with --option {_SYSTEM}=FILE, or leave out --target.",
        )
    usual = _SYSTEM if _option_text(agent, _SYSTEM) else _APPENDED if _APPENDED in declared else INSTRUCTION
    target = asked or usual
    if target == INSTRUCTION and (foreign := [task for task in tasks if task.in_place]):
        fix = "Use a harness with a system prompt as an option, such as bash-loop or pi."
        raise hab.HabError(f"{foreign[0].id} runs in place, so its instruction cannot change.", fix)
    return target


def starting_text(agent: Agent, target: str, tasks: Sequence[hab.Task]) -> str:
    """Instructions that differ by task stay as they are, and the search writes around them."""
    if target != INSTRUCTION:
        return _option_text(agent, target)
    if agent.instruction:
        return agent.instruction.text
    return tasks[0].instruction if len({task.instruction for task in tasks}) == 1 else OWN_INSTRUCTION


def with_prompt(start: Agent, target: str, name: str, text: str) -> Agent:
    """A variant of the start with another text, which the run keeps in `prompts/`."""
    write_atomic(file := start.run / "prompts" / f"{name}.md", text.encode())
    if target == INSTRUCTION:
        return attrs.evolve(start, name=name, instruction=Instruction(name, text))
    changed = _with_option(start, target, str(file) if reads_files(start, target) else text)
    return keep_files(attrs.evolve(changed, name=name, written_options=(target,)), start.run)


def reads_files(agent: Agent, option: str) -> bool:
    """Whether the harness reads a file that this option names. Some would send the file's name as the prompt."""
    if takes_path(agent.harness_class(), option):
        return True
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "prompt.md")).write_text(text := "Any prompt.", encoding="utf-8")
        state = getattr(_with_option(agent, option, str(file)).new_harness(), "__dict__", {})
        return text in repr(state)


def _with_option(agent: Agent, option: str, value: str) -> Agent:
    files = {key: kept for key, kept in agent.files.items() if key != option}
    return attrs.evolve(agent, options={**agent.options, option: value}, files=files)


def _option_text(agent: Agent, option: str) -> str:
    """The text that the user gave, or else the option's default. Empty if there is neither."""
    if kept := agent.files.get(option):
        return read_prompt(str(kept.location(agent.run)))
    declared = declared_options(agent.harness_class())[0].get(option)
    value = agent.options.get(option, declared and declared.default)
    return read_prompt(str(value)) if value else ""
