import pytest

from hab_matching.sources import say_once


@pytest.fixture(autouse=True)
def _reset_warnings():
    say_once.cache_clear()
