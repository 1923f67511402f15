import csv
import re
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hab
from hab.terminal import printable
from hab_matching.spreadsheets import read_sheet, write_sheet

REQUIRED, OPTIONAL = {"Id": ("id",), "Text": ("text",)}, {"More": ("more",)}
CLEAN = [{"Id": "1", "Text": "é, a;b\nc", "More": ""}]


def read(path):
    return [row for _, row in read_sheet(path, REQUIRED, OPTIONAL)]


@pytest.mark.parametrize(
    "data",
    [
        'Id,Text\n1,"é, a;b\nc"\n'.encode(),
        'sep=;\r\n"ID";" text ";\r\n1;"é, a;b\nc";\r\n;;\r\n'.encode("utf-8-sig"),
        'Text\tOther\tId\r\n"é, a;b\nc"\tx\t1\r\n'.encode("utf-8-sig"),
        'The "big review\n\n,Id,Text\n,1,"é, a;b\nc"\n,Id,Text\n'.encode("utf-8-sig"),
    ],
    ids=["plain", "European Excel", "tabs", "title and repeated header"],
)
def test_ordinary_variations_of_csv_read_alike(tmp_path, data):
    (tmp_path / "a.csv").write_bytes(data)
    assert read(tmp_path / "a.csv") == CLEAN


def test_every_sheet_with_the_headings_is_read(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["How to fill this in"])
    for title, rows in {"a": [["Review"], ["Id", "Text"], [1, "x"]], "b": [["text", "id"], [], ["y", 2]]}.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path := tmp_path / "misnamed.csv")
    assert [
        (where.removeprefix(str(path)), row["Id"], row["Text"]) for where, row in read_sheet(path, REQUIRED, {})
    ] == [
        (", sheet a, row 3", "1", "x"),
        (", sheet b, row 3", "2", "y"),
    ]


@pytest.mark.parametrize(
    ("name", "data", "said"),
    [
        ("a", b"Id,Text,text\n1,a,b\n", "two columns are headed Text"),
        ("a", b'Id,Text\n1,"a\n2,b\n', "line 2"),
        ("a.xls", b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(500), "Save it as .xlsx or CSV"),
        ("a", b"PK\x05\x06" + bytes(18), "cannot be read as an Excel workbook"),
    ],
    ids=["two columns", "open quotation", "old Excel", "another zip"],
)
def test_what_cannot_be_read_is_refused(tmp_path, name, data, said):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(hab.HabError, match=said):
        read(tmp_path / name)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(
    st.sampled_from(["=", "+", "-", "@", " =", "\t=", "\uff1d", "#N/A", "a"]),
    st.text(st.characters(max_codepoint=0xD900)),
)
def test_text_is_never_a_formula(tmp_path_factory, start, rest):
    folder, text = tmp_path_factory.mktemp("sheet"), start + rest
    for name in ("a.xlsx", "a.csv"):
        write_sheet(folder / name, ["Id", "Text"], [[1, text]])
    cell = openpyxl.load_workbook(folder / "a.xlsx").active["B2"]
    assert (cell.data_type, cell.value) == ("s", printable(text))
    with (folder / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file))[1][1] == ("" if start in ("#N/A", "a") else "'") + printable(text)


def test_text_too_long_for_a_cell_continues_in_the_next_column(tmp_path):
    write_sheet(tmp_path / "a.xlsx", ["Text", "Id"], [["~" * 40_000 + "Newest.", 1], ["Short.", 2]])
    header, long, short = openpyxl.load_workbook(tmp_path / "a.xlsx").active.values
    assert (header, short) == (("Text", "Text, part 2", "Id"), ("Short.", None, 2))
    assert len(long[0]) <= 32_767 and "next column" in long[0][:200] and long[1].endswith("Newest.")
    assert (long[0] + long[1]).count("~") == 40_000
    assert [row["Id"] for row in read(tmp_path / "a.xlsx")] == ["1", "2"]
    with pytest.raises(hab.HabError, match="limit of 16,000,000"):
        write_sheet(tmp_path / "b.csv", ["Text"], [["~" * 16_000_001]])


def merged(path, rows, *areas):
    """As LibreOffice saves it, with the values that the merged cells hide."""
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    members = {name: zipfile.ZipFile(path).read(name) for name in zipfile.ZipFile(path).namelist()}
    merges = "".join(f'<mergeCell ref="{area}"/>' for area in areas)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, re.sub(b"(?<=</sheetData>)", f"<mergeCells>{merges}</mergeCells>".encode(), data))
    return ["|".join(row.values()) for row in read(path)]


HEAD = ["Id", "Text", "More"]


@pytest.mark.parametrize(
    ("rows", "areas", "shown"),
    [
        ([HEAD, [1, "a"], [2], [3, "hidden"], [4]], ["B2:B4"], ["1|a|", "2|a|", "3|a|", "4||"]),
        ([HEAD, [1, None], [2, "hidden"]], ["B2:B3"], ["1||", "2||"]),
        ([HEAD, [1, "a"], [None, "b"]], ["A2:A3"], ["1|a|", "1|b|"]),
        ([HEAD, [1, "a"], [2]], ["B2:C3"], ["1|a|", "2|a|"]),
        ([HEAD, ["A banner"], [1, "a"]], ["A2:C2"], ["A banner||", "1|a|"]),
        ([["Id", None, "Text"], [1, "a"]], ["B2:C2"], ["1|a|"]),
        ([["Id", "Text"], [1, None, "a"]], ["B1:C1"], ["1|a|"]),
        ([["Id", "Review"], [None, "Text", "More"], [1, "a", "b"]], ["A1:A2", "B1:C1"], ["1|a|b"]),
    ],
    ids=["down", "empty", "an id", "a block", "a banner", "from the left", "a wide heading", "two rows of headings"],
)
def test_merged_cells_mean_what_they_show(tmp_path, rows, areas, shown):
    assert merged(tmp_path / "a.xlsx", rows, *areas) == shown


def test_two_answers_under_one_merged_heading_are_refused(tmp_path):
    with pytest.raises(hab.HabError, match="row 2: two cells under Text differ"):
        merged(tmp_path / "a.xlsx", [["Id", "Text"], [1, "a", "b"]], "B1:C1")


def test_a_table_in_a_cell_keeps_its_spacing_and_lines_up(tmp_path):
    labs = f"     Value{' ' * 70}Prior\nANC{' ' * 77}0.4"
    write_sheet(tmp_path / "a.xlsx", ["Id", "Text"], [[1, labs], [2, "Prose.  More."]])
    sheet = openpyxl.load_workbook(tmp_path / "a.xlsx").active
    assert (sheet["B2"].value, sheet["B2"].font.name) == (labs, "Courier New")
    assert sheet["B3"].font.name != "Courier New" and sheet.column_dimensions["B"].width > 85
    assert [sheet.row_dimensions[line].height for line in (2, 3)] == [30, 15]


def test_a_cell_taller_than_the_row_limit_gets_a_notice(tmp_path):
    write_sheet(tmp_path / "a.xlsx", ["Text"], [[text := "Criterion\n" * 40 + "Pregnancy"]])
    shown = openpyxl.load_workbook(tmp_path / "a.xlsx").active["A2"].value
    assert shown.startswith("[This may be longer than the row shows.") and shown.endswith(text)
