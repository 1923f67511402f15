import csv
import io
import json
import textwrap
from html import escape

import pytest
from hypothesis import given
from hypothesis import strategies as st

import hab
from hab_matching.sources.topics import read_topics
from hab_matching.text import as_written
from support.corpus_host import CorpusHost

NOTE = 'Ménière disease, "dizzy" & age < 70'
EXPECTED = {"2": "A boy with asthma", "10": NOTE}
XML = f'<topics>\n<topic number="10">\n  {escape(NOTE)}\n</topic>\n'
XML += '<topic number="2">A boy with asthma</topic>\n</topics>'
OBJECTS = [{"_id": "10", "text": NOTE}, {"_id": 2, "text": "A boy with asthma", "metadata": {}}]
QUOTED = '"' + NOTE.replace('"', '""') + '"'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    path = tmp_path_factory.mktemp("topics") / "topics.txt"

    def read(content):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_topics(path)

    return read


FORMS = {
    "xml": XML,
    "xml in capitals": XML.replace("topic", "TOPIC").replace("number", "ID"),
    "xml with a namespace and a comment": XML.replace("<topics>", '<topics xmlns="urn:x">').replace(
        "A b", "A <!--x-->b"
    ),
    "xml that misstates its encoding": f'<?xml version="1.0" encoding="utf-16"?>{XML}',
    "xml with an entity of its own": '<!DOCTYPE t [<!ENTITY a "asthma">]>' + XML.replace("asthma", "&a;"),
    "decomposed accents": XML.replace("é", "e\u0301"),
    "json lines": "\n".join(map(json.dumps, OBJECTS)),
    "json lines with comments": "# exported\n" + "\n\n// next\n".join(map(json.dumps, OBJECTS)),
    "json array": json.dumps(OBJECTS, indent=2).replace("_id", "Topic ID"),
    "csv": f"id,text\n10,{QUOTED}\n2,A boy with asthma\x1a\n",
    "csv with other headings": f'Query,Topic\n{QUOTED},10.0\n"A boy with asthma\n",2\n',
    "spreadsheet": f"Patients;;\r\n;;\r\nID;Note;Seen\r\n10;{QUOTED};x\r\n2;A boy with asthma;\r\n;;\r\n".encode(
        "utf-8-sig"
    ),
    "no-break spaces and a scientific id": f"id,text\n1.00E+01,{QUOTED}\n2,A\xa0boy with asthma\n",
    "tsv with no header": f"10\t{NOTE}\n2\tA boy with asthma\n",
    "tsv with a bare quote first": 'id\ttext\n2\tA boy with asthma\n10\tMénière disease, "dizzy" & age < 70\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_topics_in_the_same_order(read, form):
    assert list(read(FORMS[form]).items()) == list(EXPECTED.items())


def test_a_quotation_keeps_the_space_that_follows_it(read):
    assert read('id,text\n1,"said ""no"" , then left"\n') == {"1": 'said "no" , then left'}


def test_ids_need_not_be_numbers(read):
    assert list(read("id,text\nsigir-10,a\nsigir-9,b\nPatient Ä,c\n")) == ["Patient Ä", "sigir-9", "sigir-10"]


QUESTIONNAIRE = "Patient questionnaire -- glaucoma\n\ndiagnosis: open angle\npressure: (not reported)"


@pytest.mark.parametrize(
    "content",
    [
        '<topics><topic number="1" template="glaucoma">\r\n<field name="diagnosis"> open angle\n</field>'
        '<field name="pressure"></field></topic></topics>',
        '{"id": 1, "template": "glaucoma", "fields": {"diagnosis": "open angle", "pressure": null}}',
        json.dumps({"id": 1, "text": QUESTIONNAIRE}),
        f'id,text\r\n1,"{QUESTIONNAIRE}"\r\n',
    ],
)
def test_a_questionnaire_keeps_its_lines(read, content):
    assert read(content) == {"1": QUESTIONNAIRE}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            '<?xml version="1.0"?>\n<topics>\n<topic number="4"> </topic></topics>',
            "topics.txt, line 3: topic 4 is empty",
        ),
        ('{"id": 1, "text": "a"}\n\n{"id": 4, "text": null}', "line 3: topic 4 is empty"),
        ('id,text\n1,"a\nb"\n4,\n', "line 4: topic 4 is empty"),
        ("id,text\nt1,a\nT1,b\n", "line 3: topic T1 has another text on line 2"),
        ("id,text\n007,a\n7,b\n", "line 3: topic 7 has another text on line 2"),
        ('<t><topic id="1">a</topic>\n<topic id="1">b</topic></t>', "line 2: topic 1 has another text"),
        ("mrn,text\n1.23E+11,a\n1.23E+11,b\n", "line 2: the id .* a spreadsheet has rounded"),
        ("id,date,text\n1,47515,a\n1,47516,b\n", "line 2: the date 47515 is a spreadsheet's count of days"),
        ("id,mrn,text\n1,55,a\n2,55,b\n", "line 3 has the patient of line 2, but another id"),
        ("id,text\n1,a man, 58\n", "line 2: there are more cells than columns"),
        ('id,text\n1,"a\n2,b\n', "line 2: unexpected end of data"),
        ("id,text\n../../x,a\n", "line 2: '../../x' cannot be a topic's id"),
        ("<topics>\n<topic>a</topic></topics>", "line 2: the topic's id is missing"),
        ('<topics>\n<topic number="1">a & b</topic></topics>', "line 2: not valid XML"),
        ('{"id": 1, "text": "a"}\n{"id": 2,', "line 2: not a JSON object"),
        ('{"id": 1, "text": ["a"]}', "line 1: not a topic"),
        ('{"a":' * 100_000, "line 1: not a JSON object"),
        ("<html><body>Sign in</body></html>", "has no topics"),
        ("", "has no topics"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_input_is_refused_with_its_line(read, content, message):
    with pytest.raises(hab.HabError, match=message):
        read(content)


def test_external_entities_are_never_read(read, tmp_path):
    (tmp_path / "private.txt").write_text("private words")
    (tmp_path / "private.dtd").write_text('<!ENTITY x "private words">')
    with CorpusHost(tmp_path) as host:
        for place in (tmp_path.as_uri(), host.url):
            for doctype in (
                f'[<!ENTITY x SYSTEM "{place}/private.txt">]',
                f'[<!ENTITY % p SYSTEM "{place}/private.dtd"> %p;]',
                f'SYSTEM "{place}/private.dtd"',
            ):
                with pytest.raises(hab.HabError, match="not valid XML") as caught:
                    read(f'<!DOCTYPE topics {doctype}><topics><topic number="1">a &x;</topic></topics>')
                assert "private words" not in str(caught.value)
    assert not host.requests


def test_exponential_entity_expansion_is_refused(read):
    entities = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 10))
    with pytest.raises(hab.HabError, match="not valid XML"):
        read(f'<!DOCTYPE t [<!ENTITY e0 "ha">{entities}]><topics><topic number="1">&e9;</topic></topics>')


@given(st.lists(st.text("aé,;\"'<&#{ \n\t").map("a{}".format), min_size=1, max_size=3), st.sampled_from(",;\t"))
def test_the_three_formats_agree(read, notes, delimiter):
    topics = {f"t{number}": note for number, note in enumerate(notes)}
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("id", "text"), *topics.items()])
    lines = "\n".join(json.dumps({"id": name, "text": note}) for name, note in topics.items())
    xml = "".join(f'<topic number="{name}">{escape(note)}</topic>' for name, note in topics.items())
    expected = {name: as_written(note) for name, note in topics.items()}
    assert read(table.getvalue()) == read(lines) == expected
    # In XML, a line of white space alone is only indentation.
    assert read(f"<topics>{xml}</topics>") == {name: textwrap.dedent(note) for name, note in expected.items()}
