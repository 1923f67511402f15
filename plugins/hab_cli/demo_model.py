"""A stand-in for a language model: fixed rules that read the sample's records through the bash loop's tools.

It knows only what its commands print. It keeps the trials of the patient's condition that fit their age and sex. Its
one flaw is that it sometimes truncates a command's output with `head`, and then assumes that it read the whole batch.
"""

import itertools
import random
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence

from attrs import frozen

import hab
from hab.testing import Call, Request, Say
from hab.testing.scripted_replies import reply
from hab.testing.scripted_steps import Raw

#: The models, and how often each truncates the output of a batch.
MISTAKE_RATES = {"scripted-careful": 0.1, "scripted-hasty": 0.4}

_BATCH = 20
#: It has no tokenizer, so its counts are estimates.
_CHARS_PER_TOKEN = 4
_TRIALS = "cd /workspace/data/trials"
_SHOW = """\
cat > /tmp/show.py <<'END'
import sys, xml.etree.ElementTree as xml
tags = ("gender", "minimum_age", "maximum_age", "brief_title", "criteria/textblock")
def line(name):
    trial = xml.parse(f"/workspace/data/trials/{name}.xml")
    return " | ".join([name, *(" ".join(trial.findtext(f".//{tag}").split()) for tag in tags)]) + "\\n"
sys.stdout.write("".join(map(line, sys.argv[1:])))
END"""
_RECORD = re.compile(r"^(NCT\d{8}) \| (\w+) \| (\d+) Years \| (?:(\d+) Years|N/A) \| (.*)$", re.MULTILINE)


class Reader:
    """A script for `hab.testing.ScriptedModel`, which answers streamed chat completions."""

    def __init__(self) -> None:
        self._times_asked: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)

    def __call__(self, request: Request) -> Raw:
        # Like a sampled model, it may answer one history in several ways, but every demo makes the same random choices.
        history = repr((request.body["model"], request.results))
        draw = random.Random(f"{next(self._times_asked[history])} {history}").random()
        turn = _next_turn(request.results, truncates=draw < MISTAKE_RATES[request.body["model"]])
        usage = hab.Usage(*(len(str(text)) // _CHARS_PER_TOKEN for text in (request.body["messages"], turn)))
        return Raw([*reply(request, turn, usage)[1], "[DONE]"])


@frozen
class _Patient:
    """The facts that the rules use from a note."""

    note: str
    age: int
    sex: str

    @classmethod
    def of(cls, note: str) -> "_Patient":
        age, noun = re.findall(r"(\d+)-year-old (\w+)", note)[0]
        return cls(note, int(age), "Female" if noun in ("woman", "girl") else "Male")

    def __str__(self) -> str:
        return f"a {self.sex.lower()} patient aged {self.age}"

    def word_overlap(self, text: str) -> int:
        return len(_words(text) & _words(self.note))

    def fitting(self, output: str) -> dict[str, str]:
        """The text of each record in `output` that allows the patient's age and sex."""
        return {
            trial: text
            for trial, sex, youngest, oldest, text in _RECORD.findall(output)
            if sex in ("All", self.sex) and int(youngest) <= self.age <= int(oldest or self.age)
        }


def _next_turn(outputs: Sequence[str], *, truncates: bool) -> Sequence[Say | Call]:
    if not outputs:
        return _bash("I am a script, and no language model. I start with the note.", "cat /workspace/data/topic.txt")
    patient = _Patient.of(outputs[0])
    if len(outputs) == 1:
        survey = f"{_TRIALS} && grep -ho '<condition>[^<]*' *.xml | sort | uniq -c | sort -rn"
        return _bash(f"This is {patient}. Which conditions do the trials study?", survey)
    if len(outputs) == 2:
        condition = max(re.findall(r"<condition>(.*)", outputs[1]), key=patient.word_overlap)
        titles = (
            f"{_TRIALS} && grep -o '<brief_title>[^<]*' $(grep -lF {shlex.quote(f'<condition>{condition}<')} *.xml)"
        )
        return _bash(f"{condition} fits the note best. I list its trials, and write a reader.", f"{_SHOW}\n{titles}")
    batches = list(itertools.batched(re.findall(r"^NCT\d{8}", outputs[2], re.MULTILINE), _BATCH))
    read = outputs[3 : 3 + len(batches)]
    so_far = f"{len(patient.fitting(read[-1]))} of those allow {patient}. " if read else ""
    if len(read) < len(batches):
        command = f"python3 /tmp/show.py {' '.join(batches[len(read)])}{' | head -n 5' * truncates}"
        return _bash(f"{so_far}I read the criteria of batch {len(read) + 1} of {len(batches)}.", command)
    kept = patient.fitting("\n".join(read))
    if len(outputs) == 3 + len(batches):
        ranking = sorted(kept, key=lambda trial: -patient.word_overlap(kept[trial].partition("Exclusion")[0]))
        thought = f"{so_far}That was the last batch. Those whose criteria share most words with the note go first."
        return [Say(reasoning=thought), Call("write_submission", {"content": "\n".join(ranking) + "\n"})]
    return [Say(f"I checked all {sum(map(len, batches))} trials of the condition, and listed {len(kept)}.")]


def _bash(thought: str, command: str) -> Sequence[Say | Call]:
    return [Say(reasoning=thought), Call("bash", {"command": command})]


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))
