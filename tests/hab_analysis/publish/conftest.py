from types import SimpleNamespace

import pytest

import hab
from hab_engine.plan import Agent
from support.answered import AGENT, answered_run, solution
from support.matching import grades, nct, write_source
from support.reading import command, install
from support.records import TURN_USAGE

__all__ = ["command", "install"]

WORD = "zyxomma"


def make_study(root, settings):
    """Two variants, four patients and two repeats, with every kind of line. The word is wherever text can be."""
    topics = [f"mrs-{WORD}-{n}" if not settings else str(n) for n in range(4)]
    notes = {topic: f"Mrs {WORD} is {50 + n} and has gout." for n, topic in enumerate(topics)}
    name = "public" if settings else f"{WORD}-ward"
    source = write_source(root / name, {topic: grades(5, 6, first=n) for n, topic in enumerate(topics)}, notes=notes)
    (source / "source.toml").write_text(settings)
    options = {"prompt": "Mind", "system_prompt": f"Mind {WORD}.", "max_steps": 9, "base_url": f"http://{WORD}.invalid"}
    other = Agent("bash-loop", f"openai//srv/{WORD}/model", options)
    other = Agent(other.harness, other.model, options, name=f"{other} #0123abcd")
    with answered_run(root / "run", source, agents=(AGENT, other), attempts=2) as run:
        for number, slot in enumerate(run.plan.slots()):
            gold, extra = solution(run.task(slot)).split(), {"note": WORD, "stop_message": WORD, "mrn": 4711471147}
            listed = gold[number % 3 == 0 :] + [nct(10).encode(), nct(999).encode()][: number % 3]
            answer = b"# For %b\n" % WORD.encode() + b"".join(b"%b: %b fits\r\n" % (t, WORD.encode()) for t in listed)
            fault = {1: "provider", 2: "filtered", 4: "judge"}.get(number)
            first = fault and run.add(slot, answer, verdict=hab.Failure(fault, WORD), closes_slot=number == 2)
            if number == 4:
                run.add(slot, answer, regrades=first.attempt_id, usage=hab.Usage(), judge_usage=TURN_USAGE)
            elif number == 5:
                run.add(slot, None, stop_reason="max_steps", metadata={"incomplete": WORD})
            elif number != 2:
                run.add(slot, answer, metadata=extra)
    return SimpleNamespace(source=source, run=root / "run", results=root / "results", word=WORD)


@pytest.fixture(scope="session")
def study(tmp_path_factory, command):
    """Open data, exported to `results`."""
    made = make_study(tmp_path_factory.mktemp("open"), "restricted = false")
    command("export", made.run, "--format", "results", "--out", made.results)
    return made


@pytest.fixture(scope="session")
def ward(tmp_path_factory, command):
    """The same with restricted data."""
    made = make_study(tmp_path_factory.mktemp("restricted"), "")
    command("export", made.run, "--format", "results", "--out", made.results)
    return made
