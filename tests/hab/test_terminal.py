import pytest

from hab.terminal import dollars, printable


def test_control_characters_are_escaped():
    assert printable("a\x1b[2J\r\x9b\u202eb\n\t") == "a\\x1b[2J\\r\\x9b\\u202eb\n\t"


@pytest.mark.parametrize(
    ("amount", "text"),
    [(None, "unknown"), (0, "$0.00"), (0.00001, "$0.000010"), (0.075, "$0.075"), (0.1, "$0.10"), (1234.5, "$1,234.50")],
)
def test_dollars_never_round_a_cost_to_zero(amount, text):
    assert dollars(amount) == text
