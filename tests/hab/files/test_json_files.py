import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hab
from hab import files
from hab.files import json_files
from hab.files.sources import read_records

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text('é😀"\\[]{}#,\n'),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab"), inner, max_size=3),
    max_leaves=6,
)
STUDIES = st.lists(st.fixed_dictionaries({"a": VALUES}), max_size=4)
FORMS = {
    "array": lambda studies: json.dumps(studies, indent=1),
    "lines": lambda studies: "# [mine\r\n" + "\r\n".join(json.dumps(each, ensure_ascii=False) for each in studies),
    "page": lambda studies: json.dumps({"totalCount": 4, "studies": studies, "next": {"token": "]"}}),
    "pages": lambda studies: json.dumps([{"studies": studies[:1]}, {"studies": studies[1:]}]),
}


def read(data, chunk_bytes):
    with patch.object(json_files, "CHUNK_BYTES", chunk_bytes):
        objects = json_files.stream_json_objects(io.BytesIO(data), "a.json", "Fix it.", items_key="studies")
        return [value for _, value in objects]


@settings(derandomize=True, deadline=None)
@given(STUDIES, st.sampled_from(sorted(FORMS)), st.integers(1, 200), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_chunk_boundaries_do_not_change_the_result(studies, form, chunk_bytes, encoding):
    assert read(FORMS[form](studies).encode(encoding), chunk_bytes) == studies


@pytest.mark.parametrize("chunk_bytes", [5, 1000])
@pytest.mark.parametrize("form", ["array", "page", "pages"])
def test_a_download_truncated_at_any_byte_is_refused(form, chunk_bytes):
    data = FORMS[form]([{"a": "x"}, {"a": [1]}]).encode()
    for size in range(1, len(data)):
        with pytest.raises(hab.HabError, match=r"a\.json, line"):
            read(data[:size], chunk_bytes)


@pytest.mark.parametrize("chunk_bytes", [5, 1000])
@pytest.mark.parametrize(
    ("line", "said"), [(b'{"a": "\x92"}', "not UTF-8"), (b"{'a': 1}", "not a JSON"), (b"7", "not")]
)
def test_an_error_names_its_line(line, said, chunk_bytes):
    with pytest.raises(hab.HabError, match=f"a.json, line 31: {said}"):
        read(b'{"a": 1}\r\n' * 30 + line + b'\n{"a": 1}' * 30, chunk_bytes)


def test_a_log_torn_at_any_byte_keeps_its_whole_lines_and_can_be_appended_to(tmp_path):
    log, entries = tmp_path / "log", [{"n": 1, "text": "é\u2028\n"}, {"n": 2, "text": "ü"}]
    for entry in entries:
        files.append_json(log, entry)
    whole = log.read_bytes()
    ends = [whole.index(b"\n"), len(whole) - 1]
    for size in range(len(whole) + 1):
        log.write_bytes(whole[:size])
        kept = entries[: sum(size >= end for end in ends)]
        assert list(files.read_log(log)) == kept
        files.append_json(log, {"n": 3})
        assert list(files.read_log(log)) == [*kept, {"n": 3}]


def test_damage_inside_a_log_is_named_by_line(tmp_path):
    (tmp_path / "log").write_text('{"n": 1}\noops\n{"n": 2}\n')
    with pytest.raises(hab.HabError, match="line 2"):
        list(files.read_log(tmp_path / "log"))


@pytest.mark.parametrize("damaged", [{"text": None}, {"text": 7}, {"is_error": "no"}, {"started_at": "5"}])
def test_a_value_of_the_wrong_type_is_refused_and_not_coerced(damaged):
    with pytest.raises(ValueError, match="is not of the type"):
        files.load_json({"call_id": "a", "text": "", **damaged}, hab.ToolResult)


RECORDS = st.lists(st.dictionaries(st.text(max_size=5), st.text(max_size=5) | st.integers(), max_size=3), max_size=4)


@given(records=RECORDS, encoding=st.sampled_from(["utf-8", "utf-8-sig"]))
def test_records_read_alike_as_lines_or_an_array(tmp_path_factory, records, encoding):
    path = tmp_path_factory.getbasetemp() / "records.json"
    for text in (json.dumps(records, indent=1), "\r\n\r\n".join(json.dumps(r, ensure_ascii=False) for r in records)):
        path.write_text(text, encoding)
        assert [record for _, record in read_records(path)] == records


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{}\n\n{]", "line 3: not a JSON object"),
        ("{\n}\n7", "line 3: not a JSON object"),
        ("[" * 99_999, "limit of 500 levels"),
        ("[{},\n{}", "ends inside a list"),
    ],
    ids=len,
)
def test_a_bad_record_is_named_by_its_line(tmp_path, text, message):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(hab.HabError, match=message):
        list(read_records(tmp_path / "bad.json"))


@pytest.mark.parametrize("chunk_bytes", [5, 1000])
def test_each_object_has_its_line_and_only_a_torn_last_line_is_skipped(chunk_bytes):
    def lines(text):
        with patch.object(json_files, "CHUNK_BYTES", chunk_bytes):
            return [line for line, _ in files.json_objects("a.json", text, "Fix it.", torn_start='{"id"')]

    whole = '# A comment\n{"id": 1}\n\n{\n"id": 2\n}\n'
    last = '{"id": 3, "text": "a text that is longer than any token"}'
    assert [lines(whole + last[:size]) for size in range(len(last))] == [[2, 4]] * len(last)
    assert lines(whole + last) == [2, 4, 7]
    for damaged in (whole + last[:-1] + "\n" + last, whole + '{"other": '):
        with pytest.raises(hab.HabError, match="line 7: not a JSON object"):
            lines(damaged)
