import io
import json
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hab
from hab_matching.registry import json_stream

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
    with patch.object(json_stream, "CHUNK_BYTES", chunk_bytes):
        return list(json_stream.read_objects(io.BytesIO(data), "a.json", "Mend it."))


@settings(derandomize=True, deadline=None)
@given(STUDIES, st.sampled_from(sorted(FORMS)), st.integers(1, 200), st.sampled_from(["utf-8", "utf-8-sig"]))
def test_where_a_chunk_ends_changes_nothing(studies, form, chunk_bytes, encoding):
    assert read(FORMS[form](studies).encode(encoding), chunk_bytes) == studies


@pytest.mark.parametrize("chunk_bytes", [5, 1000])
@pytest.mark.parametrize("form", ["array", "page", "pages"])
def test_a_download_that_is_cut_anywhere_is_refused(form, chunk_bytes):
    data = FORMS[form]([{"a": "x"}, {"a": [1]}]).encode()
    for size in range(1, len(data)):
        with pytest.raises(hab.HabError, match=r"a\.json, line"):
            read(data[:size], chunk_bytes)


@pytest.mark.parametrize("chunk_bytes", [5, 1000])
@pytest.mark.parametrize(
    ("line", "said"), [(b'{"a": "\x92"}', "not UTF-8"), (b"{'a': 1}", "not a JSON"), (b"7", "not")]
)
def test_a_mistake_is_named_by_its_line(line, said, chunk_bytes):
    with pytest.raises(hab.HabError, match=f"a.json, line 31: {said}"):
        read(b'{"a": 1}\r\n' * 30 + line + b'\n{"a": 1}' * 30, chunk_bytes)
