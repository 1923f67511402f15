import pytest

import hab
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


def test_an_unclosed_quote_in_the_header_is_refused_and_swallows_no_row():
    with pytest.raises(hab.HabError, match=r"line 1.*Close the quotation mark"):
        read('id,text,"comment\n1,A,\n2,B,"seen"\n3,C,\n')


@pytest.mark.parametrize("n_above", [1, 24])
def test_data_above_the_header_is_refused_and_not_taken_for_a_title(n_above):
    with pytest.raises(hab.HabError, match=rf"line 1: this looks like a row of data.*line {n_above + 1}"):
        read("p1,A\n" * n_above + "id,text\np2,B\n")


@pytest.mark.parametrize("title", ["Ward 7,2026", "2026-05-03,", "#1,draft", "Notes,"])
def test_a_title_is_not_taken_for_data(title):
    assert read(f"{title}\nid,text\n1,a\n") == (("id", "text"), [(3, ("1", "a"))])


def test_a_table_without_the_headings_has_no_header():
    assert read("id,note\n1,a\n") is None
