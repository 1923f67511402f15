"""The accuracy that docs/reference/benchmarks.md states. Run with -s to see the table."""

from collections import Counter

import pytest

import hab
from support.matching import answer, build, trajectory
from support.reading_habits import HABITS, Experiment

pytestmark = pytest.mark.slow


def measure(tasks, folder, seed=0):
    suite = hab.registry().suite("trial-matching")
    outcomes = []
    for task in tasks:
        experiment = Experiment(task, folder / task.id, seed)
        wrong = min(set(task.private("pool_ncts.txt").decode().split()) - set(experiment.gold))
        for habit in HABITS:
            shown, truth = experiment.run(habit)
            for finding in suite.explain(task, hab.Submission(answer=answer(wrong)), trajectory(*shown)):
                if finding.kind == "miss":
                    outcomes.append((habit, *truth[finding.item], finding))
    return outcomes


def test_causes_and_steps_match_the_truth_on_the_real_pools(real_data, tmp_path):
    tasks = build(tmp_path / "tasks", real_data / "pools" / "ct2022", real_data / "pools" / "ct2023")
    outcomes = measure(tasks, tmp_path)
    confusion = Counter((cause, finding.cause) for _, cause, _, finding in outcomes)
    right = [step == finding.step for _, cause, step, finding in outcomes if cause == finding.cause]
    print(*(f"\n{n:4} {true} called {found}" for (true, found), n in sorted(confusion.items())))
    print(f"{len(right)} of {len(outcomes)} causes are right, and the steps of {sum(right)} of those")
    print(Counter(habit for habit, cause, _, finding in outcomes if cause != finding.cause))

    assert len(outcomes) == 4 * 10 * len(HABITS)
    assert min(confusion[cause, cause] for cause in ("never_opened", "skimmed", "read_and_rejected")) > 150
    assert len(right) / len(outcomes) >= 0.97
    assert sum(right) / len(right) >= 0.99
    assert confusion["never_opened", "read_and_rejected"] == confusion["read_and_rejected", "never_opened"] == 0
