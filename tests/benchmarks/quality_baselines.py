"""The table of baselines and shortcuts for ehr-quality, on the MIMIC-IV demo in HAB_TEST_DATA.

Each difficulty gives 32 sets of tables, which is every family on every group of patients. Twins have the same tables
and gold, so one of each pair is scored. Answers are computed from the task's inputs and scored by the task's verifier,
in this process. The classifier learns from the hard, combined tasks of another seed.

    PYTHONPATH=tests python tests/benchmarks/quality_baselines.py [SETS]     for other than 32 of each difficulty
"""

import os
import sys
from collections import defaultdict
from pathlib import Path
from statistics import mean

import hab
from support import quality_shortcuts as shortcuts
from support.suites import choose

SUITE = hab.registry().suite("ehr-quality")


def cases(**options):
    selection = choose(Path(os.environ["HAB_TEST_DATA"], "mimic-iv-demo"), **options)
    return SUITE.cases(selection, [listing.id for listing in SUITE.tasks(selection)][::2])


def main(count=32):
    training = cases(seed=100, count=count // 2, family="combined", difficulty="hard")
    forest = shortcuts.form_classifier([shortcuts.form_examples(case, shortcuts.tables_of(case)) for case in training])
    results, examples = defaultdict(list), []
    for seed, difficulty in enumerate(("easy", "medium", "hard")):
        for case in cases(seed=seed, count=count, difficulty=difficulty):
            tables = shortcuts.tables_of(case)
            features = {name: shortcuts.form_features(tables[name]) for name in shortcuts.MEASURED}
            examples.append(shortcuts.form_examples(case, tables, features=features))
            answers = {
                "oracle": case.solution.decode().split(),
                "reference solver": shortcuts.solved(case),
                "nothing": [],
                **{each.__name__.replace("_", " "): each(tables) for each in shortcuts.SHORTCUTS},
                "classifier of form": shortcuts.by_form(forest, features),
            }
            for name, rows in answers.items():
                metrics = shortcuts.measure(case, rows)
                graded = SUITE.graded_reward(None, None, hab.Score(metrics["passed"], None, metrics))
                results[name].append(metrics | {"graded": graded})
    print("| Answer | Passed | Errors found | False alarms | Graded reward |\n|---|---|---|---|---|")
    for name, rows in results.items():
        recall, alarms, graded = (mean(row[key] for row in rows) for key in ("recall", "n_false_alarms", "graded"))
        passed = sum(row["passed"] for row in rows)
        print(f"| {name} | {passed} of {len(rows)} | {recall:.0%} | {alarms:,.1f} | {graded:.2f} |")
    n_changed = sum(each["label"].sum() for each in examples)
    print(f"AUROC of the classifier, on {n_changed:.0f} changed rows: {shortcuts.form_auroc(forest, examples):.3f}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
