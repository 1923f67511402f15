import pytest

from hab.files.tables import DELIMITERS, find_column, find_header, rows_under


def read(text):
    header = find_header(text, lambda cells: None not in (find_column(cells, ["id"]), find_column(cells, ["text"])))
    return header and (header.row.cells, [(row.line, row.cells) for row in rows_under("a.csv", text, header)])


@pytest.mark.parametrize("delimiter", DELIMITERS)
def test_the_header_gives_the_delimiter_and_titles_comments_and_repeats_are_skipped(delimiter):
    text = 'Export of 3 May; "draft\n\nID,Text\n1,"a; b|c"\n# A comment\nID,Text\n,\n2, d\n'.replace(",", delimiter)
    assert read(text) == (("ID", "Text"), [(4, ("1", "a; b|c")), (8, ("2", "d"))])


@pytest.mark.parametrize(("heading", "line"), [("Age, years", 2), ("Age\n(years)", 3)])
def test_a_quoted_heading_is_one_column(heading, line):
    assert read(f'id,"{heading}",text\n1,40,a\n') == (("id", heading, "text"), [(line, ("1", "40", "a"))])


def test_a_table_without_the_headings_has_no_header():
    assert read("id,note\n1,a\n") is None
