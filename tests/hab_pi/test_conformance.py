"""The built-in harnesses pass the suite that third parties are given."""

import pytest

from hab.testing import HarnessConformance

pytestmark = pytest.mark.slow


class TestPi(HarnessConformance):
    harness = "pi"


class TestBashLoop(HarnessConformance):
    harness = "bash-loop"
    model = "openai/gpt-5-mini"
