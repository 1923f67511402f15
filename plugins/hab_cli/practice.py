"""An invented clinic, and a stand-in for a language model with a flaw that a prompt can mend, for `hab demo --shell`.

As an agent, it cuts a list of trials short with `head` every other time, unless it is told not to. Asked for a new
prompt, it adds a fixed piece of advice for each cause of a miss that the request names.
"""

import itertools
import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import hab
from hab.files import build_folder
from hab.testing import Call, Request, Say, ScriptedModel

ADVICE = {
    "never_opened": "Open every record that your search finds. Never cut a list short with head.",
    "skimmed": "Read a trial's criteria to the end before you decide.",
    "read_and_rejected": "Rule a trial out only for a criterion that the note contradicts.",
    "no_submission": "Write your answer to its file before you stop.",
}

_CONDITIONS = ("asthma", "gout", "migraine", "psoriasis")
_TREATMENTS = ("A daily tablet", "A monthly injection", "A change of diet")
_AGES = range(30, 78, 3)
_ABOUT = "# This clinic is for practice. Its patients and trials are synthetic and model-written.\n"


def write_clinic(folder: Path) -> None:
    """Each patient has one condition, and could join its three trials. A clinic that this wrote is left as it is."""
    if (settings := folder / "source.toml").is_file() and settings.read_bytes() == _ABOUT.encode():
        return
    trials = {f"NCT9{n:07}": pair for n, pair in enumerate(itertools.product(_CONDITIONS, _TREATMENTS), 1)}
    files = {"source.toml": _ABOUT, "qrels.txt": ""}
    files["trials/studies.json"] = json.dumps([_study(trial, *pair) for trial, pair in trials.items()], indent=1)
    for number, (age, condition) in enumerate(itertools.product(_AGES, _CONDITIONS), 1):
        person = "woman" if age % 2 else "man"
        files[f"notes/p{number:02}.txt"] = f"A {age}-year-old {person} has had {condition} for {number + 6} months.\n"
        grades = (f"p{number:02} 0 {trial} {2 * (studied == condition)}\n" for trial, (studied, _) in trials.items())
        files["qrels.txt"] += "".join(grades)
    with build_folder(folder) as draft:
        for name, text in files.items():
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text(text, encoding="utf-8")


def _study(trial: str, condition: str, treatment: str) -> hab.Json:
    criteria = f"Inclusion Criteria:\n\n* A diagnosis of {condition}\n\nExclusion Criteria:\n\n* Pregnancy"
    return {
        "protocolSection": {
            "identificationModule": {"nctId": trial, "briefTitle": f"{treatment} for {condition}"},
            "statusModule": {"overallStatus": "RECRUITING"},
            "conditionsModule": {"conditions": [condition]},
            "eligibilityModule": {"eligibilityCriteria": criteria, "sex": "ALL", "minimumAge": "18 Years"},
        }
    }


class Hasty:
    """A script for `hab.testing.ScriptedModel`."""

    def __init__(self) -> None:
        self._times_asked: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)

    def __call__(self, request: Request) -> Sequence[Say | Call]:
        if not request.tools:
            return [Say(_new_prompt(request.prompt))]
        if not request.results:
            return [Say("I am a script. I start with the note."), Call("bash", {"command": "cat data/topic.txt"})]
        if len(request.results) == 1:
            told = " ".join(str(each["content"]) for each in request.body["messages"] if each["role"] != "tool")
            is_warned = re.search(r"\b(never|not|without)\b[^.]*\bhead\b", told, re.IGNORECASE)
            cuts = not is_warned and next(self._times_asked[f"{told} {request.results}"]) % 2 == 0
            condition = next((each for each in _CONDITIONS if each in request.results[0]), "nothing")
            command = f"grep -l {condition} data/trials/*{' | head -n 2' * cuts} | xargs tail -v -n +1"
            return [Say(f"I read the trials of {condition}."), Call("bash", {"command": command})]
        if len(request.results) == 2:
            trials = dict.fromkeys(re.findall(r"NCT\d{8}", request.results[1]))
            return [Call("write_submission", {"content": "".join(f"{trial}\n" for trial in trials)})]
        return [Say("I listed every trial that I read.")]


def _new_prompt(request: str) -> str:
    prompt = "".join(re.findall(r"<current_prompt>(.*?)</current_prompt>", request, re.DOTALL)).strip()
    causes = dict.fromkeys(re.findall(r"Cause: (\w+)", request))
    added = [ADVICE[cause] for cause in causes if cause in ADVICE and ADVICE[cause] not in prompt]
    return "\n\n".join(["<prompt>", prompt, *added, "</prompt>"])


@contextmanager
def serving() -> Iterator[dict[str, str]]:
    """Yield the variables under which the model `scripted/hasty` answers."""
    with ScriptedModel(Hasty()) as server:
        yield {"SCRIPTED_BASE_URL": f"{server.url}/v1", "SCRIPTED_API_KEY": server.key}
