"""What the oracle, the reference solver, doing nothing and the shortcuts score on `ehr-events`.

Usage: PYTHONPATH=tests python tests/benchmarks/events_scores.py FOLDER [seed=N,count=N,... ...]

FOLDER has PhysioNet 2012. Each further argument is one set of suite options. Every answer is made from the task's
files and graded by the suite's own code. It fails unless the first two pass every task and the others pass none.
"""

import collections
import statistics
import sys
import tempfile
from pathlib import Path

import hab
from hab_automd.task.verify import KEY_FILE, AnswerKey
from hab_ehr.events.task.verify import verdict
from support.predicting import reference, shortcuts
from support.suites import choose


def main(source, *choices):
    suite, results = hab.registry().suite("ehr-events"), collections.defaultdict(list)
    for choice in choices or ["seed=0"]:
        selection = choose(source, **dict(pair.split("=") for pair in choice.split(",")))
        for case in suite.cases(selection, [listing.id for listing in suite.tasks(selection)]):
            with tempfile.TemporaryDirectory() as folder:
                answers = {"oracle": case.solution, "reference": reference(case, Path(folder)), "nothing": None}
            key, mark = AnswerKey.parse(case.private[KEY_FILE]), case.metadata["pass_mark"]
            for name, answer in (answers | shortcuts(case)).items():
                results[name].append(verdict(answer, key, mark))
            shown = (f"{name} {results[name][-1]['auroc']:.3f}" for name in ("reference", "best single feature"))
            print(case.id, f"mark {mark:.3f}", *shown, flush=True)
    print("| Answer | Passed | Mean AUROC | AUROC less the mark | Mean graded reward |")
    for name, scores in results.items():
        reached = [each.get("auroc", float("nan")) for each in scores]
        gaps = [auroc - each["pass_mark"] for auroc, each in zip(reached, scores, strict=True)]
        print(
            f"| {name} | {sum(each['passed'] for each in scores)} of {len(scores)} | {statistics.fmean(reached):.3f} | "
            f"{min(gaps):+.3f} to {max(gaps):+.3f} | {statistics.fmean(each['normalized'] for each in scores):.2f} |"
        )
    return any(each["passed"] != (name in ("oracle", "reference")) for name in results for each in results[name])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
