"""Scripted agents that read a pool in different ways, and the truth about what each was shown.

The truth owes nothing to `hab explain`. Every habit also runs on dyed copies of the pool, which differ only in the case
of letters. Across the copies, the case of one letter of output spells, in binary, the gold record and the part of it
that the letter came from.
"""

import json
import re
import subprocess
import textwrap
from collections import Counter
from random import Random
from xml.etree import ElementTree

from hab_bash_loop.loop import shorten

_PROSE = re.compile(
    rb"<(brief_title|official_title|brief_summary|detailed_description|condition|measure|description|study_pop|criteria)>"
    rb".*?</\1>",
    re.DOTALL,
)
_LETTERS = re.compile(rb"<[^>]*>|&#?\w+;|(?i:(?:in|ex)clusion criteria)|([A-Za-z]+)")
_BITS = 5


def _shell(command, *, each=False):
    def habit(folder, picked):
        files = [f"trials/{trial}.xml" for trial in picked]
        commands = [command.replace("FILES", name) for name in (files if each else [" ".join(files)])]
        done = subprocess.run(["bash", "-c", "; printf '\\0'; ".join(commands)], cwd=folder, capture_output=True)
        return done.stdout.decode("utf-8", "replace").split("\0")

    return habit


def _script(show, *, batch=1000):
    def habit(folder, picked):
        shown = [show(trial, ElementTree.parse(folder / "trials" / f"{trial}.xml")) for trial in picked]
        return ["\n".join(shown[at : at + batch]) for at in range(0, len(shown), batch)]

    return habit


def _criteria(tree):
    return tree.findtext("eligibility/criteria/textblock") or ""


def _title(tree):
    return tree.findtext("brief_title")


def _flat(text):
    return " ".join(text.split())


def _keep_end(habit):
    """Truncation as Pi does it."""

    def cut(text):
        return text if len(text) < 9000 else f"{text[-9000:]}\n\n[Showing lines 301-500 of 500. Full output: /tmp/out]"

    return lambda folder, picked: [cut(text) for text in habit(folder, picked)]


_titles = _script(lambda trial, tree: f"{trial}\t{_title(tree)}", batch=60)
_flat_criteria = _script(lambda trial, tree: f"== {trial}\n{_flat(_criteria(tree))}", batch=3)
HABITS = {
    "lists the files": _shell("ls trials"),
    "greps for file names": _shell("grep -il 'covid' trials/*"),
    "greps the sex and age limits": _shell("grep -E '<(gender|m..imum_age)>' FILES"),
    "greps the titles": _shell("grep '<brief_title>' FILES"),
    "greps the conditions": _shell("grep '<condition>' FILES"),
    "greps a keyword": _shell("grep -i 'pregnan' FILES"),
    "greps a keyword, without file names": _shell("grep -ih 'hospital' FILES"),
    "greps with context and line numbers": _shell("grep -Hn -A45 '<criteria>' FILES", each=True),
    "cats each record": _shell("cat FILES", each=True),
    "cats them all at once": _shell("cat FILES"),
    "cats, and is shown only the end": _keep_end(_shell("cat FILES", each=True)),
    "reads the heads": _shell("head -40 FILES", each=True),
    "cuts out the criteria, without ids": _shell("sed -n '/<criteria>/,/<\\/criteria>/p' FILES", each=True),
    "strips the tags and joins the lines": _shell("sed 's/<[^>]*>//g' FILES | tr -s ' \\r\\n' ' '", each=True),
    "prints titles": _titles,
    "prints the start of titles": _script(lambda trial, tree: f"{trial} {_title(tree)[:50]}"),
    "prints titles and conditions, without ids": _script(
        lambda _, tree: " ".join([_title(tree), *(each.text for each in tree.findall("condition"))])
    ),
    "prints criteria on one line": _flat_criteria,
    "prints the start of criteria": _script(lambda trial, tree: f"{trial}: {_flat(_criteria(tree))[:600]}", batch=10),
    "prints only exclusions": _script(
        lambda trial, tree: f"{trial}\n{''.join(re.split('(?i)exclusion criteria', _criteria(tree))[1:])}", batch=3
    ),
    "prints JSON with the id last": _script(
        lambda trial, tree: json.dumps({"criteria": _criteria(tree), "id": trial}), batch=3
    ),
    "prints Python's repr": _script(lambda trial, tree: repr((trial, _criteria(tree).encode())), batch=3),
    "wraps narrowly": _script(lambda trial, tree: f"{trial}\n{textwrap.fill(_flat(_criteria(tree)), 30)}", batch=3),
    "prints titles, then some criteria": lambda folder, picked: [
        *_titles(folder, picked),
        *_flat_criteria(folder, picked[::2]),
    ],
}


class Experiment:
    """One task, unpacked in `folder` beside its dyed copies."""

    def __init__(self, task, folder, seed=0):
        self.gold = task.private("gold.txt").decode().split()
        self._name = f"{seed} {task.id}"
        self._others = sorted(set(task.private("pool_ncts.txt").decode().split()) - set(self.gold))
        self._criteria_letters = Counter()
        self._plain, *self._dyed = (folder / name for name in ("plain", "blank", *map(str, range(_BITS))))
        for copy in (self._plain, *self._dyed):
            (copy / "trials").mkdir(parents=True)
        for name, data in task.inputs().items():
            (self._plain / name).write_bytes(data)
            trial = name.removeprefix("trials/").removesuffix(".xml")
            for bit, copy in enumerate(self._dyed, -1):
                if trial in self.gold:
                    (copy / name).write_bytes(self._dye(data, trial, bit))
                else:
                    (copy / name).hardlink_to(self._plain / name)

    def run(self, habit):
        """The outputs that the habit's model is shown, and each gold trial's true cause and step."""
        draw = Random(f"{self._name} {habit}")
        picked = sorted(draw.sample(self.gold, len(self.gold) * 2 // 3) + draw.sample(self._others, 12))
        shown, blank, *dyed = (
            [shorten(text, 16_000) for text in HABITS[habit](copy, picked)] for copy in (self._plain, *self._dyed)
        )
        truth, seen = dict.fromkeys(self.gold, ("never_opened", None)), Counter()
        # The first call asks for the first output, and the second is shown it.
        for step, texts in enumerate(zip(blank, *dyed, strict=True), 2):
            assert {len(text) for text in texts} == {len(shown[step - 2])}, "dye must not change what a habit selects"
            columns = Counter(zip(*texts, strict=True)) if len(set(texts)) > 1 else {}
            for (undyed, *letters), n in columns.items():
                seen[sum(1 << bit for bit, letter in enumerate(letters) if letter != undyed)] += n
            for trial in self.gold:
                criteria, other = seen[self._code(trial, True)], seen[self._code(trial, False)]
                if criteria and 2 * criteria >= self._criteria_letters[trial]:
                    cause = "read_and_rejected"
                else:
                    cause = "skimmed" if criteria or other else "never_opened"
                if cause != truth[trial][0]:
                    truth[trial] = cause, step
        return shown, truth

    def _code(self, trial, is_criteria):
        return 1 + 2 * self.gold.index(trial) + is_criteria

    def _dye(self, record, trial, bit):
        def dye_field(field):
            is_criteria = field[1] == b"criteria"
            upper = bit >= 0 and self._code(trial, is_criteria) >> bit & 1
            if is_criteria and bit < 0:
                self._criteria_letters[trial] += sum(map(len, _LETTERS.findall(field[0])))
            return _LETTERS.sub(lambda m: m[0] if not m[1] else m[0].upper() if upper else m[0].lower(), field[0])

        return _PROSE.sub(dye_field, record)
