import pytest

from hab_matching.sources import say_once


@pytest.fixture(autouse=True)
def _nothing_is_said_yet():
    say_once.cache_clear()
