"""What the oracle, the reference solver and some shortcuts score on ehr-meds: `python meds_shortcuts.py SOURCE`."""

import contextlib
import io
import re
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import pyarrow as pa

import hab
from hab_ehr.meds import reference
from hab_ehr.meds.grading import grade_here

sys.path.insert(0, str(Path(__file__).parents[1]))
from support.meds import CODES, EVENTS, oracle, pack, unpack
from support.suites import cases_of, choose


def solve(case, text):
    with tempfile.TemporaryDirectory() as scratch, contextlib.redirect_stdout(io.StringIO()):
        for name, data in case.inputs.items():
            Path(scratch, name).write_bytes(data)
        reference.solve(Path(scratch), text, Path(scratch, "answer"))
        return Path(scratch, "answer").read_bytes()


def answers(case, other):
    """`other` is a task on the same patients."""
    right, text = unpack(oracle(case)), case.instruction
    yield "The oracle", oracle(case)
    yield "The reference solver", solve(case, text)
    yield "Doing nothing", b""
    yield "Right metadata, and no event", pack(right | {EVENTS: right[EVENTS][:0]})
    yield "Another task's answer, on the same patients", oracle(other)
    head, rules = text.partition("### ")[0], "".join(other.instruction.partition("### ")[1:])
    yield "Another task's rules, with this one's cohort and metadata", solve(case, head + rules)
    yield "Everything but the labs", solve(case, re.sub(r"### lab\n.*?(?=### )", "", text, flags=re.DOTALL))
    theirs = unpack(oracle(other))
    both = pa.concat_tables([right[EVENTS], theirs[EVENTS]]).sort_by(
        [("subject_id", "ascending"), ("time", "ascending")]
    )
    codes = pa.concat_tables([right[CODES], theirs[CODES]])
    yield "The right events, and another task's too", pack(right | {EVENTS: both, CODES: codes})


def main(source):
    suite, results = hab.registry().suite("ehr-meds"), defaultdict(list)
    cases = list(cases_of("ehr-meds", choose(source)).values())
    for case in cases:
        other = next(c for c in cases if c is not case and c.metadata["subject"] == case.metadata["subject"])
        for name, answer in answers(case, other):
            graded = grade_here(answer, case.private["answer_key.json"])
            reward = suite.graded_reward(None, None, hab.Score(None, None, graded.metrics))
            results[name].append((not graded.findings, reward))
    print(f"| Answer | Passes, of {len(cases)} | Mean graded reward |\n|---|---|---|")
    for name, rows in results.items():
        print(f"| {name} | {sum(passed for passed, _ in rows)} | {fmean(reward for _, reward in rows):.2f} |")


if __name__ == "__main__":
    main(sys.argv[1])
