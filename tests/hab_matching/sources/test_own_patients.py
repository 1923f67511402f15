"""A folder with notes and the registry's JSON, from its files to scores."""

import asyncio
import json

import attrs
import pytest
from click.testing import CliRunner

import hab
from hab.cli import Choice
from hab.files import json_files
from hab.shell import shell
from hab.testing import SourceConformance
from hab_matching.sources.record_store import RecordStore
from hab_matching.trials import parse_trial
from support.corpora import write_zip
from support.matching import answer, build, grades, nct, record, selection, write_source
from support.registry import NOTES, study, write_clinic

SUITE = hab.registry().suite("trial-matching")
STUDIES = [study(n) for n in range(12)]
QRELS = f"ana 0 {nct(0)} 2\nANA 0 {nct(3)} 1\nben 0 {nct(1)} 0\n"


def cases(folder):
    return list(SUITE.cases(selection(folder), [each.id for each in SUITE.tasks(selection(folder))]))


def remarks(folder):
    return "\n".join(SUITE.remarks(selection(folder)))


def put(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_zip(folder / name, data) if isinstance(data, dict) else (folder / name).write_bytes(data)
    return folder


def dump(value, encoding="utf-8", **options):
    return json.dumps(value, ensure_ascii=False, **options).encode(encoding)


def score(task, *trials):
    return asyncio.run(SUITE.score(task, hab.Submission(answer=answer(*trials)), None))


ONE_A_FILE = {f"{nct(n)}.json": dump(each) for n, each in enumerate(STUDIES)}
FORMS = {
    "the download under another name": {"lung.JSON": dump(STUDIES[::-1], indent=2), "index.jsonl": b'{"a": 1}'},
    "overlapping pages": {
        "api/1.json": dump({"totalCount": 12, "studies": STUDIES[:8], "nextPageToken": "x"}),
        "trials/2.json": dump({"studies": []}),
        "api/3.json": dump({"studies": STUDIES[5:]}),
    },
    "one study a file": {f"trials/{name}": data for name, data in ONE_A_FILE.items()},
    "the bulk zip": {"ctg-studies.json.zip": {**ONE_A_FILE, "Contents.txt": b"", f"__MACOSX/._{nct(0)}.json": b"\0"}},
    "with sorted keys": {"a.json": dump([{"derivedSection": "x" * 5000, **each} for each in STUDIES])},
    "JSON Lines": {"studies.jsonl": b"\r\n".join(map(dump, STUDIES))},
    "with a byte order mark": {"a.json": dump(STUDIES, "utf-8-sig")},
    "with older versions": {
        "a.json": dump([study(0, "Old", updated="2029-12-31")]),
        "b.json": dump(STUDIES),
        "c.json": dump([study(1, "Old", updated="2029-12-31")]),
    },
}


@pytest.mark.parametrize("chunk_bytes", [7, 1 << 20])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_tasks_read_whole_or_streamed(tmp_path, monkeypatch, form, chunk_bytes):
    expected = cases(write_clinic(tmp_path / "clean" / "clinic", STUDIES))
    monkeypatch.setattr(json_files, "CHUNK_BYTES", chunk_bytes)
    assert cases(put(write_clinic(tmp_path / "clinic"), FORMS[form])) == expected


def test_a_task_with_no_judgments(tmp_path):
    task, _ = build(tmp_path / "tasks", write_clinic(tmp_path / "clinic", STUDIES, qrels="Topic,Trial,Grade\n"))
    inputs = task.inputs()
    assert inputs.keys() == {"topic.txt", "topic_id.txt", *(f"trials/{nct(n)}.md" for n in range(12))}
    assert inputs["topic.txt"].decode() == NOTES["ana"]
    assert "\nExclusion Criteria:\n* BMI > 40\n" in inputs[f"trials/{nct(0)}.md"].decode()
    assert "XML" not in task.instruction and not task.has_verifier
    assert task.metadata.items() >= {"gold_source": "none", "restricted": True, "pool_source": "all"}.items()
    assert not task.metadata.keys() & {"chance", "gt_event"}
    verdict = score(task, nct(0))
    assert (verdict.reward, verdict.passed, verdict.metrics["n_predicted"]) == (None, None, 1)
    assert not verdict.metrics.keys() & {"passed", "recall", "ndcg_at_10"}


def test_judgments_change_no_input_and_the_source_sets_the_cut(tmp_path):
    before = build(tmp_path / "a", write_clinic(tmp_path / "clinic", STUDIES))
    ana, ben = build(tmp_path / "b", write_clinic(tmp_path / "clinic", qrels=QRELS, settings="cutoff = 2"))
    assert [task.inputs() for task in before] == [ana.inputs(), ben.inputs()]
    second, third = score(ana, nct(5), nct(0)), score(ana, nct(5), nct(3), nct(0))
    assert (second.passed, third.passed, score(ben, nct(1)).passed) == (True, False, False)
    assert (third.labels["recall_top_2"], third.labels["recall_top_50"], third.metrics["mrr"]) == (0, 1, 1 / 3)
    assert ana.metadata["chance"] == pytest.approx(2 / 12 * 10 / 11) and "first 2 " in ana.metadata["eval_criterion"]
    (miss, *_) = SUITE.explain(ana, hab.Submission(answer=answer(nct(5), nct(3), nct(0))), hab.Trajectory(steps=()))
    assert (miss.cause, miss.context["Title"]) == ("ranked_too_low", "Étude 0 of Asthma")


def test_every_layout_is_restricted_unless_the_folder_says_otherwise(tmp_path):
    ward = put(write_source(tmp_path / "ward", {"1": grades(3, 3)}), {"notes/todo.txt": b"Ask for more."})
    clinic = write_clinic(tmp_path / "clinic", STUDIES)
    for folder in (ward, clinic):
        assert cases(folder)[0].metadata["restricted"]
        (folder / "source.toml").write_text("restricted = false")
        assert not cases(folder)[0].metadata.get("restricted")


def test_xml_and_json_can_share_a_pool(tmp_path):
    case, _ = cases(put(write_clinic(tmp_path, STUDIES), {f"old/{nct(50)}.xml": record(nct(50))}))
    assert (case.inputs[f"trials/{nct(50)}.xml"], case.metadata["n_pool"]) == (record(nct(50)), 13)


def test_a_judged_collection_takes_from_json_what_its_xml_lacks(tmp_path):
    folder = write_source(tmp_path / "ward", {"1": grades(3, 3)}, absent=[nct(0)])
    (case,) = cases(put(folder, {"more.json": dump(STUDIES)}))
    kinds = [name.rpartition(".")[2] for name in sorted(case.inputs) if name.startswith("trials/")]
    assert kinds == ["md", *["xml"] * 5]


def test_a_download_that_is_not_read_is_named(tmp_path, capsys):
    cases(put(write_clinic(tmp_path, STUDIES), {"trials/b.json.gz": b"", "c.zip": {"d.zip": b""}, "e.csv": b""}))
    said = capsys.readouterr().err
    assert "b.json.gz is not read" in said and f"d.zip in {tmp_path}/c.zip is not read" in said and "e.csv" not in said


@pytest.mark.parametrize("command", ["tasks", "build", "index"])
@pytest.mark.parametrize("chosen", [("--task", "*_ana"), ("--limit", "1")], ids=["task", "limit"])
def test_only_a_chosen_patients_pool_is_searched_for(tmp_path, monkeypatch, command, chosen):
    monkeypatch.chdir(tmp_path)
    asked, search = set(), RecordStore.search
    monkeypatch.setattr(RecordStore, "search", lambda *given: asked.add(given[1]) or search(*given))
    write_clinic(tmp_path / "clinic", STUDIES, settings="pool_size = 5", qrels=QRELS)
    out = () if command == "tasks" else ("--out", "out")
    result = CliRunner().invoke(shell, [command, "--source", "clinic", *chosen, *out], catch_exceptions=False)
    assert (result.exit_code, asked) == (0, {NOTES["ana"]})
    assert "ben" not in result.output


def test_a_mistyped_task_gets_a_suggestion(tmp_path):
    choice = Choice(selection=selection(write_clinic(tmp_path / "a", STUDIES)))
    with pytest.raises(hab.HabError, match="clinical_trial_matching_a_task_ben"):
        attrs.evolve(choice, globs=("clinical_trial_matching_a_task_bem",)).listings()


def test_a_note_that_gives_no_task_is_named(tmp_path, capsys):
    notes = {"notes/cy.txt": b" \n", "notes/di.docx": b"PK", "notes/ed.TXT": "Café  au\r\nlait ".encode("utf-8-sig")}
    source = hab.registry().source(str(put(write_clinic(tmp_path, STUDIES), notes)))
    assert source.topics() == {**NOTES, "ed": "Café  au\nlait"}
    said = capsys.readouterr().err
    assert "cy.txt has no task: it is empty" in said and "di.docx has no task: only .txt" in said


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes/Ana/mri.txt": b"Another"}, "are both the note of"),
        ({"notes/Smith, J.txt": b"A man"}, "cannot be a topic's id"),
        ({"notes/cy.txt": b"{\\rtf1 A man}"}, "is not plain text"),
        ({"trials/more.json": dump(STUDIES)[:-40]}, r"more.json, line 1: not a JSON object"),
        ({"trials/more.json": b"<html>Too many requests</html>"}, "more.json, line 1"),
        ({"trials/more.json": dump([STUDIES[0], {"protocolSection": 1}])}, "more.json, study 2: it has no id"),
        ({"trials/more.json": dump(study(0, "Other"))}, f"{nct(0)} has two different records: .*study 1 and"),
        ({f"{nct(40)}.json": dump(study(41))}, f"holds the record of {nct(41)}"),
        ({"notes/cy.txt": b"A man\nwho\x92s ill"}, "cy.txt, line 2: not UTF-8"),
        ({"more.json": dump(STUDIES, "utf-16")}, "more.json, line 1: not UTF-8"),
        ({f"{nct(50)}.xml": record(nct(50)) + b"\xe9"}, rf"{nct(50)}.xml, line \d+: not UTF-8"),
        ({"source.toml": b"a = " + b"[" * 100_000}, "source.toml is not valid TOML"),
        ({"trials/more.json": b""}, "more.json is empty"),
        ({"trials/more.json": dump(study(0, updated="31/12/2029"))}, "has two different records"),
        ({"corpus.jsonl": b'{"_id": "doc1", "text": ""}'}, "'DOC1' is not NCT and 8 digits"),
        ({"trials/ctg-studies.json": b"[]"}, "has no trial records.*not CSV"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, files, message):
    with pytest.raises(hab.HabError, match=message):
        cases(put(write_clinic(tmp_path, STUDIES), files))


def test_the_cache_is_rebuilt_when_files_change_or_it_is_corrupt(tmp_path, monkeypatch):
    monkeypatch.setenv("HAB_HOME", str(tmp_path / "home"))
    cases(folder := write_clinic(tmp_path / "clinic", STUDIES))
    expected = cases(write_clinic(folder, STUDIES[:5]))
    assert expected[0].metadata["n_pool"] == 5
    (stored,) = (tmp_path / "home").rglob("*.sqlite")
    stored.write_bytes(b"spoiled" * 1000)
    assert cases(folder) == expected


def test_beir_with_several_splits(tmp_path):
    text = "Summary: About gout.\nInclusion criteria: Adults\n\n Gout\nExclusion criteria: Pregnancy"
    parts = {
        "inclusion_criteria": "inclusion criteria: \n\n Adults \n\n Gout",
        "exclusion_criteria": ": \n\n Pregnancy",
    }
    documents = [{"_id": nct(n), "title": "Gout", "text": text, "metadata": parts if n else {}} for n in range(9)]
    header = "query-id\tcorpus-id\tscore\n"
    files = {
        "corpus.jsonl": b"\n".join(map(dump, documents)),
        "queries.jsonl": b"\n".join(dump({"_id": f"q-{n}", "text": "A man."}) for n in range(4)),
        "id2queries.json": dump({"q-0": {"raw": "Not read."}}),
        "qrels/dev.tsv": (header + "".join(f"q-0\t{t}\t{g}\n" for t, g in grades(3, 2).items())).encode(),
        "qrels/test.tsv": (header + "".join(f"q-1\t{t}\t{g}\n" for t, g in grades(2, 2).items())).encode(),
    }
    (case,) = cases(put(tmp_path / "cohort", files))
    assert (case.metadata["n_gold"], case.metadata["n_pool"], case.metadata["restricted"]) == (3, 5, True)
    for trial in (parse_trial(case.inputs[f"trials/{nct(n)}.md"]) for n in (0, 1)):
        assert (trial.summary, trial.inclusion, trial.exclusion) == ("About gout.", ("Adults", "Gout"), ("Pregnancy",))
    assert "no task for topic q-1: 2 trials judged eligible, and a task needs 3." in remarks(tmp_path / "cohort")
    assert "no task for topics q-2, q-3: there are no judgments." in remarks(tmp_path / "cohort")


@pytest.mark.slow
class TestOwnPatients(SourceConformance):
    @pytest.fixture(autouse=True)
    def _folder(self, tmp_path):
        self.source = str(write_clinic(tmp_path / "clinic", STUDIES))


def test_records_with_other_field_names_do_not_conform(tmp_path, capsys):
    records = {trial: record(trial).replace(b"criteria>", b"who>") for trial in grades(3, 3)}
    suite = SourceConformance()
    suite.source = str(write_source(tmp_path / "ward", {"1": grades(3, 3)}, records=records))
    with pytest.raises(AssertionError, match="ward has no eligibility criteria"):
        suite.test_records_have_criteria(capsys)
