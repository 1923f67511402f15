import os
import shutil
import zipfile

import pytest

import hab
from hab_matching.sources import record_files as local
from support import commands
from support.corpora import ABSENT, IDS, JUDGED, QRELS, TOPICS, record, records, write_mirror, write_zip

FEW = IDS[:6]


def lay_out(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_zip(folder / name, data) if isinstance(data, dict) else (folder / name).write_bytes(data)
    return folder


def named(pattern, ids=FEW):
    return {pattern.format(trial, trial.lower()): record(trial) for trial in ids}


def qrels(pattern="1 0 {} {}\n", ids=FEW):
    return "".join(pattern.format(trial, 2 - IDS.index(trial) // 4) for trial in ids).encode()


CLEAN = {"topics.xml": TOPICS, "qrels.txt": qrels(), **named("trials/{0}.xml")}
LAYOUTS = {
    "nested, in capitals": {"Topics.XML": TOPICS, "QRELS.TXT": qrels(), **named("Trials/a/NCT9000xxxx/{1}.XML")},
    "beir": {
        "queries.jsonl": b'{"_id": "1", "text": "A man with gout."}',
        "qrels/test.tsv": b"query-id\tcorpus-id\tscore\n" + qrels("1\t{}\t{}\n", FEW[::-1]),
        **named("{0}.xml"),
    },
    "spreadsheets and zips": {
        "topics 2030.csv": "ID;Text\r\n1;A man with gout.\r\n".encode("utf-8-sig"),
        "topic judgments.csv": b"Topic;Trial;Grade\r\n" + qrels("01;{};{},0\r\n"),
        "topic judgments.xlsx": b"PK",
        "one.ZIP": {"Contents.txt": b"", **named("part1/{0}.xml", FEW[:4]), f"__MACOSX/._{FEW[0]}.xml": b"\0"},
        "trials/two.zip": named("part2\\{0}.xml", FEW[3:]),
    },
    "members that point outside": {
        "topics.xml": TOPICS,
        "qrels.txt": qrels(),
        "trials.zip": named("../../{0}.xml", FEW[:3]) | named("/{0}.xml", FEW[3:]),
    },
    "with litter": CLEAN
    | dict.fromkeys(
        ["._topics.xml", "qrels.txt~", "qrels.txt.bak", "~$qrels.csv", f"trials/.old/{FEW[0]}.xml"], b"junk"
    ),
}


def source_of(folder, files):
    return hab.registry().source(str(lay_out(folder, files)))


def cases(folder):
    suite, selection = hab.registry().suite("trial-matching"), hab.Selection(sources=(str(folder),))
    return list(suite.cases(selection, [listing.id for listing in suite.tasks(selection)]))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_task_and_writes_nothing(tmp_path, layout):
    (expected,) = cases(lay_out(tmp_path / "clean" / "study", CLEAN))
    folder = lay_out(tmp_path / "a" / "b" / "study", LAYOUTS[layout])
    before = set(tmp_path.rglob("*"))
    assert cases(folder) == [expected]
    assert expected.inputs[f"trials/{FEW[5]}.xml"] == record(FEW[5])
    assert set(tmp_path.rglob("*")) == before


def test_a_folder_of_downloads_is_a_source(tmp_path):
    source = hab.registry().source(str(write_mirror(tmp_path / "downloads")))
    assert source.documents(source.judgments()["1"]) == records(JUDGED)


@pytest.mark.parametrize(
    ("title", "name"), [("ct2022", "ct2022"), ("Étude 2 (final).v2", "Etude-2-final-v2"), ("試験", "folder-")]
)
def test_the_source_name_is_the_sanitised_folder_name(tmp_path, monkeypatch, title, name):
    monkeypatch.chdir(lay_out(tmp_path / title, CLEAN))
    source = hab.registry().source(".")
    assert source.name.startswith(name) and source.name.isascii()
    assert (source.year, source.dataset) == (None, title)


def test_links_are_followed_but_a_loop_or_a_pipe_does_not_hang(tmp_path):
    elsewhere = lay_out(tmp_path / "elsewhere", named("{0}.xml"))
    folder = lay_out(tmp_path / "study", {"topics.xml": TOPICS, "qrels.txt": qrels()})
    (folder / "trials").symlink_to(elsewhere)
    (elsewhere / "loop").symlink_to(folder)
    os.mkfifo(elsewhere / f"{ABSENT}.xml")
    assert hab.registry().source(str(folder)).documents([*FEW, ABSENT]) == records(FEW)


@pytest.mark.slow
def test_a_trial_with_no_record_is_dropped_with_its_line(tmp_path):
    folder = lay_out(
        tmp_path / "study", CLEAN | {"qrels.txt": qrels() + f"\n1 0 {ABSENT} 2\n9 0 {FEW[0]} 0\n".encode()}
    )
    done = commands.hab("build", "--source", folder, "--out", tmp_path / "tasks")
    assert done.stderr.count(f"{folder}/qrels.txt, line 8: {ABSENT} is judged but has no record in {folder}") == 1
    assert f"qrels.txt, line 9: topic 9 is not in {folder}/topics.xml" in done.stderr
    task = hab.Task.load(tmp_path / "tasks" / "clinical_trial_matching_study_task_1")
    assert task.private("pool_ncts.txt").decode().split() == FEW


def test_many_warnings_are_summed_up(tmp_path, capsys):
    source = source_of(tmp_path, CLEAN | {"qrels.txt": QRELS})
    source.fetch(JUDGED)
    lines = capsys.readouterr().err.splitlines()
    assert len(lines) == 6
    assert f"and {len(JUDGED) - 2 - 5} more" in lines[-1]


FIRST = f"trials/{FEW[0]}.xml"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"topics.xml": None}, "has no topics file"),
        ({"qrels.txt": None, "qrels.xlsx": b"PK"}, r"qrels.xlsx is not in a form that can be read. Save it as"),
        ({"topics2022.xml": TOPICS}, "several topics files: topics.xml, topics2022.xml.*HAB_MIRROR"),
        ({"qrels.txt": qrels("x 0 {} {}\n")}, "qrels.txt, line 1: topic x is not in .*topics.xml, nor is any other"),
        (dict.fromkeys(named("trials/{0}.xml")), "has no trial records"),
        ({"more.zip": {FIRST: record(FEW[0], "later")}}, f"{FEW[0]} has two different records"),
        ({FIRST: record(FEW[1])}, f"{FIRST} holds the record of {FEW[1]}"),
        ({FIRST: record(FEW[0])[:90]}, f"{FIRST} is cut short"),
        ({FIRST: b""}, "is not a trial's XML record"),
        ({FIRST: b"<!DOCTYPE html><html>Too many requests</html>"}, "is not a trial's XML record"),
        ({"half.zip": b"PK\3\4"}, "Cannot read .*half.zip"),
        ({FIRST: b"<" * 5000}, "over the limit"),
        ({FIRST: None, "bomb.zip": {FIRST: b"<" * 5000}}, "in .*bomb.zip is over the limit"),
    ],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, monkeypatch, changes, message):
    monkeypatch.setattr(local, "MAX_RECORD_BYTES", 4000)
    with pytest.raises(hab.HabError, match=message):
        source = source_of(tmp_path, {name: data for name, data in (CLEAN | changes).items() if data is not None})
        source.documents(source.judgments()["1"])


def test_a_member_that_fails_its_crc_is_refused(tmp_path):
    write_zip(tmp_path / "trials.zip", named("{0}.xml"), zipfile.ZIP_STORED)
    spoiled = (tmp_path / "trials.zip").read_bytes().replace(b"<text>", b"<test>")
    with pytest.raises(hab.HabError, match="Bad CRC"):
        source_of(tmp_path, {"topics.xml": TOPICS, "qrels.txt": qrels(), "trials.zip": spoiled}).documents(FEW)


def test_real_records_with_odd_content_reach_a_task_unchanged(tmp_path, real_data):
    paths = sorted((real_data / "odd-records").glob("*.xml"))
    shutil.copytree(real_data / "odd-records", tmp_path / "odd" / "trials", copy_function=shutil.copyfile)
    lines = "".join(f"1 0 {path.stem} {n % 3}\n" for n, path in enumerate(paths))
    (case,) = cases(lay_out(tmp_path / "odd", {"topics.xml": TOPICS, "qrels.txt": lines.encode()}))
    assert [case.inputs[f"trials/{path.name}"] for path in paths] == [path.read_bytes() for path in paths] != []


def test_ctgov_as_a_sources_name_says_how_to_set_it_up():
    with pytest.raises(hab.HabError, match=r"\[ctgov\] table in its source.toml"):
        hab.registry().source("ctgov")
