import asyncio
import json
import shutil

import pytest

import hab
from hab_matching.index import published_rows, write_index
from hab_matching.pools import JudgedSource
from support.commands import hab as run_hab
from support.commands import install_plugin
from support.matching import NOTE, answer, build, grades, nct, record, selection, write_source

SUITE = hab.registry().suite("trial-matching")
NEW_YEAR = """
import hab

class Year(hab.Source):
    name, year = "trec-2031", 2031
    def topics(self): raise AssertionError
    def judgments(self): raise AssertionError
    def documents(self, ids): raise AssertionError
    def index(self): raise AssertionError

@hab.hookimpl
def hab_sources(): return [Year()]
"""


@pytest.fixture
def ward(tmp_path):
    judgments = {"2": grades(12, 60), "10": grades(3, 5), "thin": grades(2, 5), "late-onset": grades(3, 4, first=50)}
    return write_source(tmp_path / "ward", judgments)


def index_of(folder, path):
    judged = JudgedSource(hab.registry().source(str(folder)))
    write_index(path, [judged.unaudited_pool(topic).row for topic in judged.unaudited_topics()])
    return path


@pytest.mark.slow
def test_the_default_selection_is_the_110_published_tasks_and_needs_no_network(tmp_path):
    env = install_plugin(tmp_path, "new_year", NEW_YEAR) | {"HAB_HOME": str(tmp_path / "empty")}
    listed = json.loads(run_hab("tasks", "--json", env=env).stdout)
    assert [task["task_id"] for task in listed] == [row.task_id for row in published_rows()]
    assert len(listed) == 110


def test_a_trec_year_lists_its_published_tasks_offline():
    listed = SUITE.tasks(selection("trec-2022"))
    assert [each.id for each in listed] == [row.task_id for row in published_rows() if row.year == 2022]


@pytest.mark.slow
def test_trec_2023_is_unaudited_and_skips_unjudged_topics(real_data, tmp_path):
    env = {"HAB_MIRROR": str(real_data / "trec"), "HAB_HOME": str(tmp_path)}
    listed = json.loads(run_hab("tasks", "--json", "--source", "trec-2023", env=env).stdout)
    assert {task["topic_id"] for task in listed} == set(range(1, 41)) - {2, 11, 40}
    assert {task["gold_source"] for task in listed} == {"qrels-unaudited"}
    assert listed[0]["task_id"] == "clinical_trial_matching_2023_task_1"


def test_a_folder_gives_a_task_for_each_topic_with_three_eligible_trials(ward):
    facts = [each.facts for each in SUITE.tasks(selection(ward))]
    assert [(each["topic_id"], each["n_gold"], each["n_pool"]) for each in facts] == [
        (2, 10, 70),
        (10, 3, 8),
        ("late-onset", 3, 7),
    ]


def test_what_a_task_holds(ward, tmp_path, capsys):
    task = build(tmp_path / "tasks", ward)[1]
    assert "3 tasks is qrels-unaudited" in capsys.readouterr().err
    records = {f"trials/{nct(n)}.xml": record(nct(n)) for n in range(8)}
    assert task.id == "clinical_trial_matching_ward_task_10"
    assert task.inputs() == {"topic.txt": f"{NOTE} Case 10.".encode(), "topic_id.txt": b"10\n", **records}
    assert task.private("gold.txt") == answer(*map(nct, range(3)))
    assert task.private("pool_ncts.txt") == answer(*map(nct, range(8)))
    assert task.answer_path in task.instruction
    assert "50" not in task.instruction
    assert task.metadata["gold_source"] == "qrels-unaudited"
    keys = {"year", "topic_id", "dataset", "dataset_url", "n_gold", "n_pool", "eval_criterion", "gt_event", "chance"}
    assert keys <= task.metadata.keys()


def test_bytes_depend_on_neither_the_path_nor_an_index(ward, tmp_path):
    moved = shutil.copytree(ward, tmp_path / "far" / "away" / "ward")
    first = build(tmp_path / "a", ward)
    second = build(tmp_path / "b", moved, index=index_of(ward, tmp_path / "index.jsonl"))
    assert [task.sha256() for task in first] == [task.sha256() for task in second]


def test_the_subject_follows_the_note_and_not_its_source(ward, tmp_path):
    other = write_source(tmp_path / "other", {"9": grades(3, 1)}, notes={"9": f"{NOTE}\n  case 2."})
    subjects = [task.metadata["subject"] for task in build(tmp_path / "tasks", ward, other)]
    assert subjects[0] == subjects[-1]
    assert len(set(subjects)) == 3


def test_a_trial_with_no_record_is_dropped_and_recorded(tmp_path):
    folder = write_source(tmp_path / "ward", {"1": grades(4, 600)})
    whole = build(tmp_path / "whole", folder)[0].private("pool_ncts.txt").decode().split()
    absent = [nct(0), whole[-1]]
    for trial in absent:
        (folder / "trials" / f"{trial}.xml").rename(tmp_path / f"{trial}.xml")
    task = build(tmp_path / "a", folder)[0]
    assert (task.metadata["missing_trials"], task.metadata["n_gold"], task.metadata["n_pool"]) == (absent, 3, 499)

    index = index_of(folder, tmp_path / "index.jsonl")
    for trial in absent:
        (tmp_path / f"{trial}.xml").rename(folder / "trials" / f"{trial}.xml")
    assert build(tmp_path / "b", folder, index=index)[0].sha256() == task.sha256()


def test_too_few_gold_records_are_refused(tmp_path):
    with pytest.raises(hab.HabError, match="records for only 2"):
        build(tmp_path / "tasks", write_source(tmp_path / "ward", {"1": grades(3, 3)}, absent=[nct(0)]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (f"10 0 {nct(7)} 1\n", "", "should have 8 trials .* give 7"),
        (f"10 0 {nct(7)} 1\n", f"10 0 {nct(9)} 1\n", "should have 8 trials .* give 8"),
        (f"10 0 {nct(0)} 2\n", f"10 0 {nct(0)} 1\n", f"does not judge its gold trial {nct(0)} eligible"),
    ],
)
def test_an_index_refuses_other_judgments(ward, tmp_path, old, new, message):
    index = index_of(ward, tmp_path / "index.jsonl")
    (ward / "qrels.txt").write_text((ward / "qrels.txt").read_text().replace(old, new))
    with pytest.raises(hab.HabError, match=f"index.jsonl, line 2: cannot rebuild .*{message}"):
        build(tmp_path / "tasks", ward, index=index)


def test_an_index_refuses_a_corpus_with_a_gap_that_it_does_not_record(ward, tmp_path):
    index = index_of(ward, tmp_path / "index.jsonl")
    (ward / "trials" / f"{nct(20)}.xml").unlink()
    with pytest.raises(hab.HabError, match=f"needs {nct(20)}"):
        build(tmp_path / "tasks", ward, index=index)


def test_an_index_needs_the_source_that_it_was_made_from(ward, tmp_path):
    index = index_of(ward, tmp_path / "index.jsonl")
    assert len(SUITE.tasks(selection(index=index))) == 3
    with pytest.raises(hab.HabError, match="'ward', which is not installed"):
        build(tmp_path / "tasks", index=index)
    with pytest.raises(hab.HabError, match="has no row for sample"):
        SUITE.tasks(selection("sample", index=index))


def test_a_rows_source_matches_in_any_letter_case(ward, tmp_path):
    index = index_of(ward, tmp_path / "index.jsonl")
    index.write_text(index.read_text().replace('"ward"', '"Ward"', 1))
    assert len(SUITE.tasks(selection(ward, index=index))) == 3


def test_two_folders_of_one_name_are_refused(ward, tmp_path):
    with pytest.raises(hab.HabError, match="Two of the sources are called ward"):
        SUITE.tasks(selection(ward, shutil.copytree(ward, tmp_path / "copy" / "ward")))


def test_only_public_notes_with_no_open_licence_carry_a_warning(ward, tmp_path):
    (ward / "source.toml").write_text("restricted = false")
    tasks = build(tmp_path / "tasks", ward, "sample")
    assert ["quote_warning" in task.metadata for task in tasks] == [True] * 3 + [False] * 3


def test_scores_and_labels(ward, tmp_path):
    task = build(tmp_path / "tasks", ward)[0]
    gold, pool = (task.private(name).decode().split() for name in ("gold.txt", "pool_ncts.txt"))
    forged = hab.Score(1.0, True)

    def score(data):
        return asyncio.run(SUITE.score(task, hab.Submission(answer=data, verified=forged), None))

    outcomes = [score(data) for data in (answer(*gold), answer(*gold, *pool), answer(*gold[1:]), None)]
    assert [(each.reward, each.passed, each.labels["padded"]) for each in outcomes] == [
        (1, True, False),
        (1, True, True),
        (0, False, False),
        (0, False, False),
    ]
    assert outcomes[2].labels["recall_top_50"] == 0.9
