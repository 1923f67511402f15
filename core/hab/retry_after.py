"""Parsing the `Retry-After` header of an HTTP response."""

import email.utils
import math
import time
from collections.abc import Mapping
from datetime import UTC


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The wait in seconds that a response asks for, or None. Headers are looked up by lower-case name."""
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) / per_second
        except ValueError:
            continue
        if math.isfinite(seconds):
            return max(0.0, seconds)
    until = _timestamp(headers.get("retry-after", ""))
    # Measuring from the response's own date cancels any clock skew.
    return None if until is None else max(0.0, until - (_timestamp(headers.get("date", "")) or time.time()))


def _timestamp(text: str) -> float | None:
    try:
        moment = email.utils.parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
