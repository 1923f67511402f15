"""Recognising a maker's model under the id that a host gives it."""

import re

import hab

#: The family and version, without a region, a date or a revision. Up to Claude 3, the version came first.
_CLAUDE = re.compile(r"claude-([a-z]+-\d\d?([-.]\d\d?)?(?!\d)|\d([-.]\d)?-[a-z]+)")


def known_name(settings: hab.ModelSettings) -> str:
    """The maker's name for the model, such as `claude-haiku-4-5` for `us.anthropic.claude-haiku-4-5-20251001-v1:0`."""
    name = settings.base_model or settings.name
    if claude := _CLAUDE.search(name.lower()):
        return claude[0].replace(".", "-")
    return re.sub(r"^(google|models)/(?=gemini)", "", name)
