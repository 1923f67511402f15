import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab import files
from hab.files.text import decode_strictly

plain_text = st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="\ufeff") | st.just("\n"))


@given(plain_text, st.sampled_from(["utf-8", "utf-8-sig"]), st.sampled_from(["\n", "\r\n", "\r"]))
def test_utf8_reads_the_same_with_or_without_a_bom_and_with_any_line_end(text, encoding, line_end):
    data = text.replace("\n", line_end).encode(encoding)
    assert files.decode(data) == decode_strictly(data, "a.txt") == text


@pytest.mark.parametrize(
    ("data", "line"),
    [
        ("ANC ≥ 1.5\r\n\r\nthe patient".encode() + b"\x92s", 3),
        ("é\n\n".encode("utf-8-sig") + b"\x92", 3),
        ("Note\rжизнь".encode("cp1251"), 2),
        ("a\nжизнь".encode()[:-1], 2),
        *(("a\nb".encode(encoding), 1) for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")),
    ],
)
def test_a_file_that_is_not_utf8_is_refused_with_its_line(tmp_path, data, line):
    (tmp_path / "note.txt").write_bytes(data)
    with pytest.raises(hab.HabError, match=rf"note.txt, line {line}: not UTF-8.*CSV UTF-8"):
        files.read_text(tmp_path / "note.txt")


@given(plain_text, plain_text)
def test_a_bad_byte_in_an_answer_becomes_one_replacement_character(before, after):
    assert files.decode(before.encode() + b"\x92" + after.encode()) == f"{before}\ufffd{after}"


def test_a_file_past_the_limit_is_refused(tmp_path):
    with (tmp_path / "big").open("wb") as file:
        file.truncate(3 << 20)
    with pytest.raises(hab.HabError, match="over the limit of 2 MiB"):
        files.read_text(tmp_path / "big", max_bytes=2 << 20)
