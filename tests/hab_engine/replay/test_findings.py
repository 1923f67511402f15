"""Which differences between two requests are harmless."""

import datetime
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hab_engine.replay.findings import Drift, contrast

ATTEMPT = SimpleNamespace(started_at="2020-03-04T10:00:00+00:00", finished_at="2020-03-04T10:05:00+00:00")


@pytest.mark.parametrize(
    ("recorded", "replayed"),
    [
        ("Current date: 2020-03-04", f"Current date: {datetime.date.today()}"),
        ("Wed Mar  4 10:00:01 UTC 2020", "Thu Apr 16 08:12:59 UTC 2020"),
        ("-rw-r--r-- 1 root root 12 Mar  4 10:00 a", "-rw-r--r-- 1 root root 12 Mar  4  2020 a"),
        ("[10:00:01.250] started", "[9:30:02.1] started"),
        ("2020-03-04T10:00:01.25 INFO", f"{datetime.date.today()}T09:30:02.5 INFO"),
    ],
)
def test_harmless_drift_is_masked(recorded, replayed):
    drift = Drift(ATTEMPT)
    assert drift.mask(recorded) == drift.mask(replayed)


@pytest.mark.parametrize(
    ("recorded", "replayed"),
    [
        ("NCT01234567", "NCT01234568"),
        ("Admitted 2015-06-01 10:00:00", "Admitted 2015-06-02 10:00:00"),
        ("Admitted 2015-06-01 10:00:00", "Admitted 2015-06-01 22:00:00"),
        ("pid: 10001", "pid: 10002"),
        ("QTc 450 ms", "QTc 510 ms"),
        ("Prothrombin time 12.5 s", "Prothrombin time 19.5 s"),
        ("seen in 12.5% of cases", "seen in 13.5% of cases"),
        ("rapid 120", "rapid 150"),
        ("-rw-r--r-- 1 root root 12 Mar  4 10:00 a", "-rw-r--r-- 1 root root 99 Mar  4 10:00 a"),
        ("a\nb", "b\na"),
    ],
)
def test_a_difference_in_the_data_is_real(recorded, replayed):
    assert Drift(ATTEMPT).mask(recorded) != Drift(ATTEMPT).mask(replayed)


@given(st.text("abc <>/\n"), st.text("xyz", min_size=1), st.text("abc <>/\n"))
def test_a_contrast_shows_where_two_texts_first_differ(before, added, after):
    assert added[:40] in contrast(before + after, before + added + after).partition("the replay")[2]
