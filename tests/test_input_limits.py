"""Files that once took gigabytes or minutes, each read in a process with a cap on memory and processor time."""

import json
import subprocess
import sys
import zipfile

import openpyxl
import pytest

from support.registry import study, write_clinic

pytestmark = pytest.mark.slow

CAPPED = """
import resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_CPU, (15, 15))
if sys.platform == "linux":  # macOS does not take it.
    resource.setrlimit(resource.RLIMIT_DATA, (500 << 20, 500 << 20))
sys.modules["numpy"] = None  # openpyxl would load it, and it reserves memory for each core.
import hab
from hab_matching.spreadsheets import read_sheet
from hab_matching.trials import parse_trial
path = Path(sys.argv[1])
try:
    print({})
except hab.HabError as error:
    print(error)
"""
STUDIES = "[len(each) >> 20 for each in hab.registry().source(str(path)).documents(['NCT90000000']).values()]"
SHEET = "len([row for _, row in read_sheet(path, {'Id': ['id'], 'Text': ['text']}, {}) if row['Text'] == 'a'])"


def capped(expression, path):
    done = subprocess.run([sys.executable, "-c", CAPPED.format(expression), path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stdout.strip()


def with_value(value):
    return json.dumps([study(0) | {"more": "VALUE"}]).replace('"VALUE"', value)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (lambda: with_value('{"a":' * 200_000 + "1" + "}" * 200_000) + " " * (5 << 20), "limit of 500 levels"),
        (lambda: "[" * (5 << 20), "limit of 500 levels"),
        (lambda: with_value("[" * 490 + "]" * 490), "[0]"),
        (lambda: json.dumps([study(0, criteria="x" * (8 << 20))]), "[8]"),
        (lambda: json.dumps({"_id": "NCT90000000", "metadata": {"inclusion_criteria": " " * (1 << 20)}}), "[0]"),
        (lambda: with_value(f'"{"x" * (80 << 20)}"'), "line 1: an object is over the limit of 64 MiB"),
    ],
    ids=["deep", "only lists", "deep within the limit", "a string of 8 MiB", "a run of spaces", "a string of 80 MiB"],
)
def test_studies(tmp_path, text, said):
    (write_clinic(tmp_path) / "ctg-studies.json").write_text(text())
    assert said in capped(STUDIES, tmp_path)


ENTITIES = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))


@pytest.mark.parametrize(
    ("start", "summary"),
    [("", "x " * (6 << 20)), (f'<!DOCTYPE c [<!ENTITY e0 "ha">{ENTITIES}]>', "&e11;")],
    ids=["a long text", "entities that multiply"],
)
def test_xml(tmp_path, start, summary):
    criteria = "<eligibility><criteria>Adults</criteria></eligibility>"
    before, after = (criteria, "") if start else ("", criteria)
    (tmp_path / "a.xml").write_text(f"{start}<c>{before}<brief_summary>{summary}</brief_summary>{after}</c>")
    assert capped("parse_trial(path.read_bytes()).criteria", tmp_path / "a.xml") == "Adults"


def row(number, *texts, more=""):
    cells = "".join(f'<c t="inlineStr"><is><t>{text}</t></is></c>' for text in texts)
    return f'<row r="{number}">{cells}{more}</row>'


def many(more):
    return "".join(row(n, n, "a", more=more.format(n)) for n in range(2, 20_002))


@pytest.mark.parametrize(
    ("rows", "merged", "said"),
    [
        (lambda: row(1_000_000_000, 1, "a"), [], "limit of 1,048,576 rows"),
        (lambda: row(1_048_576, 1, "a"), [], "1"),
        (lambda: many('<c r="XFD{}"/>'), [], "20000"),
        (lambda: row(2, 1, "a") + row(1_000_000, 2), ["B2:XFD1048576"], "2"),
        (lambda: many(""), ["C2:C20001"] * 300, "limit of 4,000,000 merged cells"),
        (lambda: row(2, more="<c/>" * 5_000_000), [], "limit of 4,000,000 XML tags"),
    ],
    ids=["row 1,000,000,000", "the last row", "column XFD", "all merged", "merged many times", "empty cells"],
)
def test_workbooks(tmp_path, rows, merged, said):
    openpyxl.Workbook().save(tmp_path / "empty.xlsx")
    merges = "".join(f'<mergeCell ref="{area}"/>' for area in merged)
    sheet = (
        '<worksheet xmlns="http://schemas.openxmlformats.org/spreadsheetml/2006/main"><dimension ref="A1"/>'
        f"<sheetData>{row(1, 'Id', 'Text')}{rows()}</sheetData><mergeCells>{merges}</mergeCells></worksheet>"
    )
    with zipfile.ZipFile(tmp_path / "empty.xlsx") as empty, zipfile.ZipFile(tmp_path / "a.xlsx", "w") as book:
        for name in empty.namelist():
            book.writestr(name, sheet if name.endswith("sheet1.xml") else empty.read(name))
    found = capped(SHEET, tmp_path / "a.xlsx")
    assert found == said if said.isdigit() else said in found
