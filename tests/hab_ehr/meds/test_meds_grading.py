"""Right conversions pass however they are stored, and each wrong one fails with its cause."""

import asyncio
import gzip
import random
import signal
import subprocess
import tarfile
from datetime import timedelta

import meds
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hab
from hab_ehr.meds import grading
from hab_ehr.meds.grading import grade, grade_here
from support.meds import ABOUT, CODES, EVENTS, SPLITS, oracle, pack, parquet, unpack
from support.suites import cases_of, choose, render

SUITE = hab.registry().suite("ehr-meds")
CASE = next(
    case
    for case in cases_of("ehr-meds", choose("sample", count=4)).values()
    if "`d_labitems.label`" in case.instruction
)
KEY, RIGHT = CASE.private["answer_key.json"], unpack(oracle(CASE))
TABLE = RIGHT[EVENTS]
ROWS = TABLE.to_pylist()
SUBJECTS = sorted({row["subject_id"] for row in ROWS})
LAB = next(at for at, row in enumerate(ROWS) if row["code"].startswith(("LAB", "MEASUREMENT")))
BIRTH = next(at for at, row in enumerate(ROWS) if row["code"] == "MEDS_BIRTH")


def events(rows):
    return {EVENTS: pa.Table.from_pylist(rows, TABLE.schema)}


def edited(at, **cells):
    return events([*ROWS[:at], ROWS[at] | cells, *ROWS[at + 1 :]])


def cast(name, kind, table=TABLE):
    return table.set_column(table.column_names.index(name), name, table[name].cast(kind))


def link(kind):
    member = tarfile.TarInfo("data/1.parquet")
    member.type, member.linkname = kind, EVENTS
    return {member.name: member}


def causes(answer):
    return {(each.item, each.cause) for each in grade_here(answer, KEY).findings}


def test_the_oracle_is_valid_by_the_standards_own_schemas():
    for name, schema in {
        EVENTS: meds.DataSchema,
        CODES: meds.CodeMetadataSchema,
        SPLITS: meds.SubjectSplitSchema,
    }.items():
        schema.validate(RIGHT[name])
    assert causes(oracle(CASE)) == set()


@settings(max_examples=20)
@given(
    draw=st.randoms(use_true_random=True),
    n_shards=st.integers(1, 14),
    mode=st.sampled_from(["w", "w:gz", "w:bz2"]),
    compression=st.sampled_from(["none", "snappy", "zstd", "gzip"]),
    root=st.sampled_from(["", "./", "out/", "/workspace/data/out/"]),
    static=st.sampled_from(["at_start", "at_end"]),
    text=st.sampled_from([pa.string(), pa.large_string(), pa.dictionary(pa.int32(), pa.string())]),
)
def test_any_sharding_order_packing_and_extra_column_passes(draw, n_shards, mode, compression, root, static, text):
    shuffled = TABLE.take(draw.sample(range(len(TABLE)), len(TABLE)))
    ordered = shuffled.sort_by(
        [("subject_id", draw.choice(["ascending", "descending"])), ("time", "ascending", static)]
    )
    ordered = cast("text_value", pa.string(), cast("code", text, ordered)).append_column("note", ordered["code"])
    homes = {subject: draw.randrange(n_shards) for subject in SUBJECTS}
    files = {**RIGHT, EVENTS: None, "README.md": b"", ABOUT: RIGHT[ABOUT] | {"etl_name": "mine", "own": [1]}}
    for number in range(n_shards):
        here = pa.array([subject for subject in SUBJECTS if homes[subject] == number], pa.int64())
        shard = ordered.filter(pc.is_in(ordered["subject_id"], here))
        files[f"data/{'train/' * (number % 3)}{number}.parquet"] = shard.select(draw.sample(range(6), 6))
    listed = [*RIGHT[CODES].to_pylist(), {"code": "UNUSED", "description": None}]
    files[CODES] = pa.Table.from_pylist([row | {"parent_codes": draw.choice([None, []]), "n": 1} for row in listed])
    answer = pack({root + name: each for name, each in files.items()}, mode, compression=compression)
    assert causes(answer) == set()


def test_a_number_may_differ_by_rounding_alone():
    number = ROWS[LAB]["numeric_value"]
    assert causes(pack(RIGHT | edited(LAB, numeric_value=number * (1 + 2e-7)))) == set()
    assert causes(pack(RIGHT | edited(LAB, numeric_value=number * (1 + 2e-5)))) == {("lab", "wrong_value")}


FIRST = sum(row["subject_id"] == SUBJECTS[0] for row in ROWS)
SWAPPED = RIGHT[SPLITS].set_column(1, "split", RIGHT[SPLITS]["split"][::-1])
WRONG = {
    "lab missing_events": [events(ROWS[:LAB] + ROWS[LAB + 1 :])],
    "lab duplicate_events": [events([*ROWS[: LAB + 1], *ROWS[LAB:]])],
    "lab extra_events": [events([*ROWS[:LAB], ROWS[LAB] | {"numeric_value": -7.0}, *ROWS[LAB:]])],
    "lab wrong_value": [edited(LAB, numeric_value=None), edited(LAB, text_value="")],
    "birth wrong_value": [edited(BIRTH, numeric_value=float("nan")), edited(BIRTH, numeric_value=0.0)],
    "birth wrong_time": [edited(BIRTH, time=ROWS[BIRTH]["time"] - timedelta(seconds=1)), edited(BIRTH, time=None)],
    "birth wrong_code": [edited(BIRTH, code=ROWS[0]["code"])],
    "birth wrong_patient": [events([ROWS[BIRTH] | {"subject_id": 1}, *ROWS[:BIRTH], *ROWS[BIRTH + 1 :]])],
    "birth patient_not_in_cohort": [events([ROWS[BIRTH] | {"subject_id": 1}, *ROWS])],
    "data not_sorted": [events(ROWS[::-1]), events([*ROWS[1:], ROWS[0]]), events([*ROWS[1:9], ROWS[0], *ROWS[9:]])],
    "data patient_in_two_files": [{EVENTS: TABLE[: FIRST - 1], "data/1.parquet": TABLE[FIRST - 1 :]}],
    "data invalid_schema": [
        {EVENTS: cast("numeric_value", pa.float64())},
        {EVENTS: cast("time", pa.timestamp("ms"))},
        {EVENTS: cast("time", pa.timestamp("us", "UTC"))},
        {EVENTS: cast("subject_id", pa.string())},
        {"data/1.parquet": TABLE.drop_columns("time")},
        {"data/1.parquet": events([ROWS[0] | {"code": None}])[EVENTS]},
    ],
    "data unreadable_file": [{"data/1.parquet": b"subject_id,time,code"}],
    "codes.parquet missing_file": [{CODES: None}],
    "codes.parquet code_not_listed": [{CODES: RIGHT[CODES][1:]}],
    "codes.parquet wrong_description": [{CODES: RIGHT[CODES].drop_columns("description")}],
    "subject_splits.parquet wrong_split": [
        {SPLITS: SWAPPED},
        {SPLITS: RIGHT[SPLITS][1:]},
        {SPLITS: pa.concat_tables([RIGHT[SPLITS], RIGHT[SPLITS][:1]])},
    ],
    "subject_splits.parquet invalid_schema": [{SPLITS: RIGHT[SPLITS].append_column("n", RIGHT[SPLITS]["split"])}],
    "dataset.json wrong_dataset_name": [{ABOUT: {}}, {ABOUT: RIGHT[ABOUT] | {"dataset_version": "0"}}],
    "dataset.json invalid_schema": [{ABOUT: RIGHT[ABOUT] | {"etl_name": 1}}],
    "dataset.json unreadable_file": [{ABOUT: []}, {ABOUT: b"[" * 100_000}],
    "meds.tar invalid_submission": [link(tarfile.SYMTYPE), link(tarfile.LNKTYPE), link(tarfile.FIFOTYPE)],
}


@pytest.mark.parametrize("expected", WRONG)
def test_each_wrong_conversion_fails_with_its_cause_alone(expected):
    for change in WRONG[expected]:
        graded = grade_here(pack(RIGHT | change), KEY)
        assert {f"{each.item} {each.cause}" for each in graded.findings} == {expected}
        assert 0 <= SUITE.graded_reward(None, None, hab.Score(0, False, graded.metrics)) < 1


def test_the_graded_reward_grows_with_the_work_and_shrinks_with_a_flood():
    def reward(change):
        return SUITE.graded_reward(None, None, hab.Score(0, False, grade_here(pack(RIGHT | change), KEY).metrics))

    births = [row for row in ROWS if row["code"] == "MEDS_BIRTH"]
    flood = [each for row in ROWS for each in (row, *(row | {"code": f"X{n}"} for n in range(3)))]
    rewards = list(map(reward, (events([]), events(births), events(flood), events(ROWS[1:]), {})))
    assert rewards == sorted(set(rewards)) and (rewards[0], rewards[-1]) == (0, 1)


@given(st.integers(0, 1 << 32))
def test_a_damaged_archive_never_breaks_the_grader(seed):
    draw, files = random.Random(seed), {name: parquet(RIGHT[name][:5]) for name in (EVENTS, CODES, SPLITS)}
    damaged = bytearray(files[name := draw.choice(list(files))])
    for _ in range(3):
        damaged[draw.randrange(len(damaged))] = draw.randrange(256)
    answer = pack(files | {name: bytes(damaged)})
    assert causes(answer[: draw.choice([None, draw.randrange(len(answer))])])


def test_what_is_over_a_limit_is_refused_unread():
    huge = tarfile.TarInfo(EVENTS)
    huge.size = 1 << 40
    many_rows = pa.table({"subject_id": pa.repeat(1, 3_000_000)})
    many_files = {f"{number}": b"" for number in range(10_001)}
    for answer in (gzip.compress(huge.tobuf() + bytes(1024)), pack({EVENTS: many_rows}), pack(many_files)):
        (finding,) = grade_here(answer, KEY).findings
        assert finding.cause == "invalid_submission" and "over the limit" in finding.detail


@pytest.mark.slow
def test_a_bomb_fails_the_agent_and_a_killed_grader_does_not(tmp_path, monkeypatch):
    task = render(CASE, tmp_path)
    codes = pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), 60_000), ["x" * (8 << 20)])
    bomb = pack({EVENTS: pa.table({"code": codes})}, compression="zstd", store_schema=False, write_statistics=False)
    submission = hab.Submission(answer=bomb)
    assert len(bomb) < 100_000 and asyncio.run(SUITE.score(task, submission, None)).passed is False
    (finding,) = SUITE.explain(task, submission, hab.Trajectory(steps=()))
    assert finding.cause == "invalid_submission" and "2 GiB" in finding.detail == SUITE.answer_text(bomb)
    assert SUITE.explain(task, hab.Submission(answer=None), hab.Trajectory(steps=()))[0].cause == "no_submission"

    def ending(status, output):
        monkeypatch.setattr(
            grading.subprocess, "run", lambda *_, **__: subprocess.CompletedProcess([], status, output, b"")
        )
        return grade(f"{status}{output}".encode(), KEY)

    assert ending(-signal.SIGSEGV, b"ready\n").findings[0].cause == "invalid_submission"
    for status, output in ((-signal.SIGKILL, b"ready\n"), (-signal.SIGSEGV, b""), (1, b"ready\n")):
        with pytest.raises(hab.Fault, match="The MEDS grader ended"):
            ending(status, output)
