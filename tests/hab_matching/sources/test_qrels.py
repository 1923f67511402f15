import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_matching.sources import qrels

A, B = "NCT90000001", "NCT90000002"
EXPECTED = [("1", A, 2), ("1", B, 0), ("12", A, 1)]
TREC = f"1 0 {A} 2\n1 0 {B} 0\n12 0 {A} 1\n"


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("qrels") / "qrels.txt"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return [(each.topic, each.trial, each.grade) for each in qrels.read_qrels(path)]

    return read


FORMS = {
    "trec": TREC,
    "no final newline": TREC.rstrip(),
    "Q0 and lower case": TREC.replace(" 0 N", " Q0 N").lower(),
    "judging rounds": TREC.replace(" 0 N", " 1.5 N"),
    "tabs": TREC.replace(" ", "\t"),
    "tabs on one line": TREC.replace(" ", "\t", 3),
    "padded": f"  1  0  {A}  2 \n\n  1  0  {B}  0\n 12  0  {A}  1\n\n",
    "comments": f"# topic iteration trial grade, as for {B}\n{TREC}# the end\n",
    "a title that looks like a header": f"Topic relevance in 2024\n{TREC}",
    "repeated lines": TREC + TREC,
    "from Windows": TREC.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": TREC.replace("\n", "\r"),
    "beir": f"query-id\tcorpus-id\tscore\n1\t{A}\t2\n1\t{B}\t0\n12\t{A}\t1\n",
    "two files joined": f"topic,trial,grade\n1,{A},2\n1,{B},0\ntopic,trial,grade\n12,{A},1\n",
    "three columns, no header": f"1,{A},2\n1,{B},0\n12,{A},1\n",
    "a row of units": f"Grade,Trial,Topic\n(0-2),,\n2,{A},1\n0,{B},1\n1,{A},12\n",
    "unknown headings": f"Thema;Studie;Note\n1;{A};2\n1;{B};0\n12;{A};1\n",
    "pandas": f",query_id,doc_id,relevance\n0,1.0,{A},2.0\n1,1.0,{B},0.0\n2,12.0,{A},1.00E+00\n",
    "words": f"Patient,NCT number,Label\n1,{A},Eligible\n1,{B},not_relevant\n12,{A},EXCLUDED\n",
    "spreadsheet": (
        f"\ufeffsep=;\r\nJudgments, März;;;;\r\n;;;;\r\n;Grade;Why;Trial ID;Topic ID\r\n"
        f';2,0;"fits; see\r\nnote";"{A}" ;1\r\n'
        f";0;;{B};1\r\n;1;age;{A};12\r\n;;;;\r\n"
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_judgments(read, form):
    assert read(FORMS[form]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (f"{TREC}01 0 {A.lower()} 1\n", f"qrels.txt, line 4: {A} has grade 1 for topic 01, but grade 2 on line 1"),
        (f"{TREC}3 0 {A} 3\n", "line 4: '3' is not a grade"),
        (f"{TREC}3 0 {A}\n", "line 4: '' is not a grade"),
        (f"{TREC}3 0 ../../etc/passwd 2\n", "line 4: '../../etc/passwd' is not a trial's id"),
        (f"{TREC}../x 0 {A} 2\n", "line 4: '../x' cannot be a topic's id"),
        (f"topic,trial,grade\n#N/A,{A},2\n1,{B},0\n", "line 2: '#N/A' cannot be a topic's id"),
        (f"{TREC}#DIV/0! 0 {A} 2\n", "line 4: '#DIV/0!' cannot be a topic's id"),
        (f"1 0 NCT9000001 2\n{TREC}", "line 1: no trial's id"),
        (f"1 0 90000001 2\n{TREC}", "line 1: no trial's id"),
        (f"1 Q0 {A} 1 12.5 my-run\n", "line 1: cannot tell which column is which"),
        (f"row,who,trial,what\n7,1,{A},2\n", "line 2: cannot tell which column is which"),
        (f'topic,trial,grade,why\n1,{A},2,"never closed\n1,{B},0,\n', "line 2: unexpected end of data"),
        (f"topic,trial,grade\n1,<b>{A}</b>,2\n1,{B},0\n", "line 2: no trial's id"),
        (f'"# {A}"\n', "has no judgments"),
        ("topic,trial,grade\n", "has no judgments"),
        ("", "has no judgments"),
    ],
)
def test_bad_input_is_refused_with_its_line(read, content, message):
    with pytest.raises(hab.HabError, match=message):
        read(content)


def test_a_file_over_the_limit_is_refused(tmp_path):
    with (tmp_path / "qrels.txt").open("wb") as file:
        file.truncate(qrels.MAX_BYTES + 1)
    with pytest.raises(hab.HabError, match="limit of 64 MiB"):
        qrels.read_qrels(tmp_path / "qrels.txt")


@given(
    grades=st.dictionaries(
        st.tuples(st.from_regex(r"[a-z][a-z0-9 .-]{0,5}[0-9]", fullmatch=True), st.integers(0, 99)),
        st.integers(0, 2),
        min_size=1,
        max_size=5,
    ),
    order=st.permutations(range(3)),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
)
def test_any_export_reads_back(read, grades, order, delimiter, quoting, encoding):
    judgments = [(topic, f"NCT9{number:07}", grade) for (topic, number), grade in grades.items()]
    text = io.StringIO()
    table = [("Topic", "Trial", "Grade"), *judgments]
    csv.writer(text, delimiter=delimiter, quoting=quoting).writerows([row[i] for i in order] for row in table)
    assert read(text.getvalue().encode(encoding)) == judgments


@given(st.lists(st.sampled_from([A, "1", "2", "topic", "grade", "trial", "#", '"', "\0", *" ,;\t\n"]), max_size=25))
def test_any_text_is_read_or_raises_hab_error(read, words):
    try:
        assert all(trial == A and grade in (1, 2) for _, trial, grade in read("".join(words)))
    except hab.HabError as error:
        assert "qrels.txt" in error.cause
