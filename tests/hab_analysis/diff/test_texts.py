"""The difference between two texts, and what is never folded."""

from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hab
from hab_analysis.diff import sequences
from hab_analysis.diff.items import Items
from hab_analysis.diff.noise import Noise
from hab_analysis.diff.texts import lines_of, mark

ATTEMPTS = [
    SimpleNamespace(started_at=f"2020-03-0{day}T10:00:00+00:00", finished_at=f"2020-03-0{day}T10:05:00+00:00")
    for day in (4, 9)
]
WORDS = ["a", "b", "dose", "1.5", "NCT1", "nct2", "NCT12", "\N{PILL}", "İ", ",", "\r", "x" * 300]
TEXTS = st.lists(st.lists(st.sampled_from(WORDS), max_size=6).map(" ".join), max_size=25).map("\n".join)


def marked(a, b, *findings, ignore=None):
    return mark(a, b, Items([findings[:1], findings[1:]]), ignore=ignore, max_changes=2)


def marks(side):
    lines = side.lines
    return [lines[at][start:end] for at, words in side.changed.items() for start, end in spans(words, lines[at])]


def spans(words, line):
    return [(0, len(line))] if words is None else words


def unmarked(side):
    kept = [list(line) for line in side.lines]
    for at, words in side.changed.items():
        for start, end in reversed(words or ()):
            del kept[at][start:end]
    return ["".join(line) for at, line in enumerate(kept) if side.changed.get(at, ()) is not None]


@settings(max_examples=150)
@given(TEXTS, TEXTS, TEXTS, st.sampled_from([4, 10**6]))
def test_without_their_marks_both_sides_are_the_same(one, other, shared, max_cells):
    a, b = f"{one}\n{shared}", f"{shared}\n{other}"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sequences, "_MAX_EQUAL_CELLS", max_cells)
        patch.setattr(sequences, "_MAX_ALIKE_CELLS", max_cells)
        left, right = marked(a, b)
    assert (left.lines, right.lines) == (lines_of(a), lines_of(b))
    assert unmarked(left) == unmarked(right)
    assert bool(left.changed or right.changed) == (left.lines != right.lines)
    if max_cells > 4 and lines_of(shared):  # Marking everything would pass the checks above.
        assert len(left.lines) - len(left.changed) >= len(lines_of(shared)) - 1


@given(TEXTS, TEXTS | st.none(), st.booleans())
def test_every_mention_of_an_item_of_either_side_shows(a, b, is_same):
    findings = hab.Finding(item="NCT1", cause="skimmed"), hab.Finding(item="NCT2", cause="excluded", kind="extra")
    for side in marked(a, a if is_same else b, *findings):
        named = {at for at, line in enumerate(side.lines) if {"NCT1", "nct2"} & set(line.split())}
        assert side.mentions.keys() == named
        for at in named:
            assert all(any(x <= i and j <= y for x, y in side.shown[at]) for i, j, _ in side.mentions[at])
        assert all(side.lines[at][i:j] in ("NCT1", "nct2") for at in named for i, j, _ in side.mentions[at])


def test_a_miss_is_found_by_its_evidence_and_inside_names_and_json():
    text = "\n".join(["filler"] * 20 + ["Metoprolol,5000", "  mg", "filler", "filler", r'"\nrx_7"', "rx_7_notes.txt"])
    side, _ = marked(text, text, hab.Finding(item="rx_7", cause="passed_over", evidence="Metoprolol, 5000 mg"))
    assert list(side.mentions) == [20, 21, 24, 25]
    assert 10 not in side.shown


def test_both_sides_are_marked_at_any_length_down_to_words():
    a, b = ("\n".join(f"row {n} has {dose} mg" for n in range(1500)) for dose in ("1.5", "2.5"))
    assert [marks(side) for side in marked(a, b)] == [["1.5"] * 1500, ["2.5"] * 1500]
    left, _ = marked(*(f"{'word ' * 5000}{end}" for end in ("yes", "no")))
    assert marks(left) == ["yes"] and left.lines[0][slice(*left.shown[0][0])].endswith("word yes")


def test_a_text_too_long_to_compare_at_once_has_no_false_marks(monkeypatch):
    monkeypatch.setattr(sequences, "_MAX_EQUAL_CELLS", 30**2)
    lines = list(map(str, range(500)))
    assert [marks(side) for side in marked("\n".join(lines), "\n".join(["new"] * 9 + lines))] == [[], ["new"] * 9]


def test_a_folded_text_shows_where_it_lacks_a_line():
    lines = list(map(str, range(100)))
    left, right = marked("\n".join(lines), "\n".join(lines[:50] + lines[51:]))
    assert [[side.lines[at] for at in side.shown] for side in (left, right)] == [["49", "50", "51"], ["49", "51"]]


def test_a_folded_text_shows_the_places_that_the_other_side_shows():
    lines = list(map(str, range(100)))
    fewer = [line for line in lines if line not in ("10", "11", "50", "80")]
    left, right = marked("\n".join(lines), "\n".join(fewer))
    assert [[side.lines[at] for at in side.shown] for side in (left, right)] == [["9", "10", "11", "12"], ["9", "12"]]


def test_a_long_line_is_cut_around_each_item_and_its_first_changes():
    a, b = (f"{'x ' * 900}".join(["", dose, "NCT1", dose, "NCT1", ""]) for dose in ("5 ", "7 "))
    left, _ = marked(a.replace("NCT1", "NCT1 "), b.replace("NCT1", "NCT1 "), hab.Finding(item="NCT1", cause="skimmed"))
    parts = [left.lines[0][start:end] for start, end in left.shown[0]]
    assert [part.replace("x", "").strip() for part in parts] == ["5", "NCT1", "5", "NCT1"]
    assert len("".join(parts)) < 1300


def test_the_last_line_of_a_record_with_crlf_is_not_changed_by_being_last():
    assert [marks(side) for side in marked("a\r\nb\r\n", "a\r\nb\r\nc\r\n\r\n")] == [[], ["c\r"]]


def test_two_misses_with_the_same_evidence_are_both_named():
    findings = (hab.Finding(item=item, cause="skimmed", evidence="No prior chemotherapy") for item in ("NCT1", "NCT2"))
    side, _ = marked("- no prior chemotherapy", None, *findings)
    assert [item for *_, item in side.mentions[0]] == [0, 1]


def test_a_change_of_order_is_a_difference():
    left, right = marked("a\nb\nc\nd", "b\nc\nd\na")
    assert (left.moved, right.moved, marks(left), marks(right)) == ({0}, {3}, ["a"], ["a"])


def test_a_tag_of_two_different_records_has_not_moved():
    a, b, shared = ("\n".join(["<trial>", *lines, "</trial>"]) for lines in ("a", "b", "cdefg"))
    left, right = marked(f"{a}\n{shared}", f"{shared}\n{b}")
    assert not left.moved and not right.moved and right.lines.index("b") in right.shown


@pytest.mark.parametrize(
    ("template", "a", "b", "matters"),
    [
        ("-rw-r--r-- 1 root root 12 {} a", "Mar  4 10:00", "Jun 14  2019", False),
        ("-rw-r--r-- 1 root root 12 {} a", "2020-03-04 10:00", "2019-06-14 07:12", False),
        ("Modify: {} +0000", "2020-03-04 10:00:01.123456789", "2019-06-14 07:12:00.000000000", False),
        ("{} +0000 trials", "2019-03-04 10:00:01.123456789", "2019-06-14 07:12:00.000000000", False),
        ("./trials {}", "2019-03-04+10:00:01.1234567890", "2019-06-14+07:12:00.0000000000", False),
        ("{} ./trials", "Mon Mar  4 10:00:01.1234567890 2019", "Fri Jun 14 07:12:00.0000000000 2018", False),
        ("{} ./trials", "1551693601.1234567890", "1560496320.0000000000", False),
        ("{} ./a", "  4021  4 drwxr-xr-x 2 0 0 9 Mar  4 10:00", "    98  4 drwxr-xr-x 2 0 0 9 Jun 14  2019", False),
        ('"total 8\\n-rw-r--r-- 1 root root 12 {} a"', "Mar  4 10:00", "Jun 14  2019", False),
        ("{} a.txt", "2020-03-04 10:01", "2020-03-09 10:04", False),
        ("---------- Admitted {} ----------", "Mar 4 2150", "Mar 9 2150", True),
        ("['{}']", "2150-03-04T10:00:00.000000000", "2150-03-09T10:00:00.000000000", True),
        ("insulin,03/04/2150 {},10 units", "10:00:00", "10:05:00", True),
        ("{}", "recall_top_1000", "recall_top_2000", True),
        ("Device: {}  Links: 1", "0,52\tInode: 4021", "0,61\tInode: 98", False),
        ("{}", "Wed Mar  4 10:00:01 UTC 2020", "Mon Mar  9 10:04:59 UTC 2020", False),
        ("[{}] started", "10:00:01.250", "10:03:02.1", False),
        ("{} INFO", "2020-03-04T10:00:01.25", "2020-03-09T10:01:02.5", False),
        ("Current date: {}", "2020-03-04", "2020-03-09", False),
        ("real\t{}", "0m0.012s", "0m1.300s", False),
        ("No result for {}", "call_a8Fk20dLq1", "call_Zp01mmQ7xx", False),
        ("Saved in /tmp/{}", "tmp.Xk29dLq1aB", "tmp.00pQ7zzLm3", False),
        ("-rw-r--r-- 1 root root {} a", "12 Mar  4 10:00", "99 Mar  4 10:00", True),
        ("Admitted {}", "2015-06-01 10:00:00", "2015-06-02 10:00:00", True),
        ("Admitted {}", "2015-06-01 10:00:00", "2015-06-01 10:01:00", True),
        ("Admitted {}", "Mon Jun  1 10:00:00 2015", "Tue Jun  2 10:00:00 2015", True),
        ("Admitted {}", "2020-03-04 02:00:00", "2020-03-04 22:00:00", True),
        ("insulin,{},10 units", "08:00:00", "20:00:00", True),
        ("{}()", "call_laboratory", "call_pharmacist", True),
        ("/tmp/{}", "shortlist.txt", "rejected.txt", True),
    ],
)
def test_only_what_varies_between_any_two_runs_is_ignored(template, a, b, matters):
    sides = marked(*(f"first\n{template.format(each)}" for each in (a, b)), ignore=Noise(ATTEMPTS).spans)
    assert [bool(side.changed) for side in sides] == [matters, matters]


def test_a_changed_size_is_marked_and_the_time_beside_it_is_not():
    a, b = "-rw-r--r-- 1 root root 12 Mar  4 10:00 a", "-rw-r--r-- 1 root root 99 Mar  9 10:03 a"
    assert [marks(side) for side in marked(a, b, ignore=Noise(ATTEMPTS).spans)] == [["12"], ["99"]]
