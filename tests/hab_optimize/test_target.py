"""Which text is searched, for each kind of agent, and that the printed command gives the agent the winner."""

import json
import shlex
import subprocess
from pathlib import Path

import attrs
import pytest

import hab
from hab_bash_loop.tools import SYSTEM_PROMPT
from hab_engine.plan import Agent
from hab_matching.suite import TrialMatching
from hab_optimize.target import choose_target, reads_files, starting_text
from support.commands import in_process, ledger
from support.searching import FIX, added, is_reflection, mendable

TASKS = [hab.Task(id="a", suite="", path=Path(), instruction="Do it.")]


@pytest.mark.parametrize(
    ("harness", "options", "target", "text"),
    [
        ("bash-loop", {}, "system_prompt", SYSTEM_PROMPT),
        ("bash-loop", {"system_prompt": "Be brief."}, "system_prompt", "Be brief."),
        ("pi", {}, "append_system_prompt", ""),
        ("pi", {"system_prompt": "Be brief."}, "system_prompt", "Be brief."),
        ("criteria", {}, "instruction", "Do it."),
        ("folder", {}, "instruction", "Do it."),
    ],
)
def test_the_search_starts_from_what_the_agent_really_gets(harness, options, target, text):
    agent = Agent(harness, "openai/agent", options)
    assert (choose_target(agent, None, TASKS), starting_text(agent, target, TASKS)) == (target, text)
    assert target == "instruction" or reads_files(agent, target)
    assert choose_target(agent, "instruction", TASKS) == "instruction"


def test_a_system_prompt_that_is_not_known_is_not_guessed():
    with pytest.raises(hab.HabError, match="none to start from"):
        choose_target(Agent("pi", "openai/agent"), "system_prompt", TASKS)


def run_printed(search, said):
    """Have a shell read the printed command, run it, and return the requests that it made."""
    command = said.partition("To use it:\n")[2].partition("\nTo see the test")[0]
    echo = f"""hab() {{ printf '%s\\0' "$@"; }}; {command}"""
    arguments = subprocess.run(["sh", "-c", echo], capture_output=True, text=True, check=True).stdout.split("\0")[:-1]
    search.server.requests.clear()
    in_process(*arguments, "--out=again")
    return {(each.system, each.prompt, each.body["temperature"]) for each in search.server.requests}


@pytest.mark.slow
@pytest.mark.parametrize("target", ["system_prompt", "instruction"])
def test_the_printed_command_reproduces_the_winner(search, installed, monkeypatch, target):
    """The harness takes no file as its prompt, and each task has an instruction of its own."""
    usual = TrialMatching._case

    def case(*arguments):
        made = usual(*arguments)
        return attrs.evolve(made, instruction=f"This is {made.id}.")

    monkeypatch.setattr(TrialMatching, "_case", case)
    advice = f'{FIX}\r\nDon\'t run $(date), `ls` or "rm" \\n.'
    search.server.script = lambda request: added(request, advice) if is_reflection(request) else mendable(request)
    Path("my.env").write_text("UNUSED=1")
    flags = "--harness asks --model openai/agent --source clinic --option temperature=0.5 --env-file my.env"
    said = in_process("optimize", *shlex.split(flags), "--target", target, "--out", "it's better")
    winning = {(r.system, r.prompt, 0.5) for r in search.server.requests if FIX in r.system + r.prompt}
    assert "Better:" in said and "--env-file my.env" in said and len(winning) >= 9
    again = run_printed(search, said)
    assert again >= winning and len(again) == 10
    names = sorted(line["task_id"] for line in ledger("again"))
    assert sorted(prompt.split()[2].rstrip(".") for _, prompt, _ in again) == names
    stored = json.loads(Path("it's better/optimization.json").read_text())
    assert not any(name in each["text"] for name in names for each in stored["candidates"])


def test_a_given_instruction_is_the_start_and_keeps_the_tasks_own(search):
    Path("mine.md").write_text("Be careful.\n\n{{task_instruction}}\n")

    def forgetful(request):
        return hab.testing.Say(f"<prompt>{FIX}</prompt>") if is_reflection(request) else mendable(request)

    found = search(forgetful, instruction="mine.md", target="instruction")
    assert found.candidates[0].text == Path("mine.md").read_text()
    assert found.prompt == "{{task_instruction}}\n\n" + FIX
    assert search.server.requests[0].prompt.startswith("Be careful.\n\n# Find the clinical trials")


def test_a_short_prompt_from_restricted_data_is_in_no_variant_or_shared_page(search):
    found = search()
    assert found.restricted and FIX in found.prompt and len(found.prompt) < 40
    in_process("report", "better", "--html", "page.html")
    assert FIX not in Path("page.html").read_text()
    assert FIX not in json.dumps([attempt.agent.metadata() for attempt in hab.Run("better").attempts()])
