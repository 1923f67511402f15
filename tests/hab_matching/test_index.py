import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_matching.index import published_rows, read_index, write_index

ROWS = [published_rows()[0], published_rows()[-1]]
FIELDS = [row.to_json() for row in ROWS]


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def changed(**changes):
    return lines([FIELDS[0], {name: value for name, value in (FIELDS[1] | changes).items() if value is not None}])


@pytest.mark.parametrize(
    "data",
    [
        lines(FIELDS).encode(),
        lines({name: value for name, value in row.items() if name != "source"} for row in FIELDS).encode(),
        lines(FIELDS).replace("\n", "\r\n\r\n").encode("utf-8-sig"),
        ("# mine\n" + lines(FIELDS) + "\ufeff" + lines(FIELDS)).strip().encode("utf-8-sig"),
        json.dumps(FIELDS, indent=2).encode(),
        changed(year="2022", topic_id=50.0, gold=" ".join(ROWS[1].gold[::-1]).lower(), note="mine").encode(),
    ],
    ids=["plain", "the fork's", "Windows", "joined", "an array", "retyped"],
)
def test_ordinary_variations_of_an_index_read_alike(tmp_path, data):
    (tmp_path / "index.jsonl").write_bytes(data)
    assert read_index(tmp_path / "index.jsonl") == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines(FIELDS)[:-20], "line 2: not a JSON object"),
        ("\n\n" + changed(gold=None), "line 4: gold names no trial"),
        (changed(gold=["../x"]), "line 2: gold holds '../X'"),
        (changed(n_gold=99), "line 2: n_gold is 99"),
        (changed(gold_sha256="0" * 64), "line 2: gold_sha256 is not the hash"),
        (changed(pool_sha256=""), "line 2: pool_sha256 cannot be"),
        (changed(n_pool="many"), "line 2: n_pool must be a whole number"),
        (changed(task_id="../up"), "line 2: the task_id '../up' cannot be a folder's name"),
        (changed(task_id=ROWS[0].task_id), "line 2: .* has a different row at .*line 1"),
        (changed(source=None, year=None), "line 2: it has neither a source nor a year"),
        (changed(format=2), "line 2 has format 2, which a newer hab"),
        ("[]", "has no rows"),
    ],
    ids=lambda value: value[:30],
)
def test_an_error_names_the_file_and_the_line(tmp_path, text, message):
    (tmp_path / "mine.jsonl").write_text(text)
    with pytest.raises(hab.HabError, match=f"mine.jsonl.*{message}"):
        read_index(tmp_path / "mine.jsonl")


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("index") / "index.jsonl"


values = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=4,
)


@given(st.sampled_from([*FIELDS[0], "missing", "dropped"]), values)
def test_any_value_is_refused_or_survives_rewriting(path, name, value):
    path.write_text(lines([FIELDS[0] | {name: value}]))
    try:
        rows = read_index(path)
    except hab.HabError as error:
        assert "line 1" in error.cause
    else:
        write_index(path, rows)
        assert read_index(path) == rows
