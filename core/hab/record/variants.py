"""A variant: the harness, model, options and instruction that made an attempt."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import attrs
from attrs import field, frozen

#: Shown for the options or the instruction when the user gave none.
DEFAULT = "default"
#: Shown for a part of a revision that an attempt does not record.
UNRECORDED = "unrecorded"

#: Harness, model and name, which identify a variant within one run.
type VariantKey = tuple[str, str | None, str]


@frozen(kw_only=True, cache_hash=True)
class Revision:
    """What can change a variant's results while its flags stay the same. The last three are hashes.

    Reports add the first fields that differ to a variant's name, so the order matters.
    """

    judge: str | None = None
    harness_version: str | None = None
    harness_code: str | None = None
    model_address: str | None = None
    judge_settings: str | None = None

    def shown(self) -> dict[str, str]:
        """Every field as text, with `UNRECORDED` for a missing value."""
        values = ((key, getattr(self, key)) for key in REVISION_KEYS)
        return {key: UNRECORDED if value in (None, "unknown") else value for key, value in values}


REVISION_KEYS = tuple(attrs.fields_dict(Revision))


@frozen(cache_hash=True)
class Variant:
    """Two variants are equal if their settings and names are. It holds no address, key or file content."""

    harness: str
    model: str | None = None
    #: The options that affect the agent, as text. A file or a long value is given by its hash.
    options: Mapping[str, str] = field(factory=dict, hash=False)
    #: The name of the instruction's file.
    instruction: str = DEFAULT
    #: Its name in its run, if it has one.
    name: str = ""
    revision: Revision = field(default=Revision(), eq=False)
    #: Not stored. `VariantNames` sets it to the part of the revision that distinguishes variants with the same name.
    suffix: str = ""

    def __str__(self) -> str:
        return f"{self.title} {self.suffix}" if self.suffix else self.title

    @property
    def key(self) -> VariantKey:
        return self.harness, self.model, self.name

    @property
    def title(self) -> str:
        return self.name or self.description

    @property
    def description(self) -> str:
        instruction = "" if self.instruction == DEFAULT else f"instruction={self.instruction}"
        return " ".join(
            filter(None, (self.harness, self.model, self.options_text if self.options else "", instruction))
        )

    @property
    def options_text(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.options.items()) or DEFAULT

    @property
    def short_name(self) -> str:
        """The name without the model's provider."""
        title = self.title.replace(self.model, self.model.split("/", 1)[-1], 1) if self.model else self.title
        return f"{title} {self.suffix}" if self.suffix else title

    @property
    def factors(self) -> dict[str, str]:
        """The settings by name, with one entry for each option."""
        fixed = {"harness": self.harness, "model": self.model or "none", "instruction": self.instruction}
        return fixed | {f"option {key}" if key in fixed else key: value for key, value in self.options.items()}

    def metadata(self) -> dict[str, Any]:
        """The keys that describe it in a trace. The judge's keys come with the score."""
        return {
            "variant": self.title,
            "instruction": self.instruction,
            "options": self.options_text,
            "option_names": list(self.options),
            "harness_version": self.revision.harness_version,
            "harness_code": self.revision.harness_code,
            "model_address": self.revision.model_address,
        }


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:8]


def address_hash(base_url: str) -> str:
    """An address may name a private host, so only its hash is recorded."""
    return short_hash(base_url.strip().rstrip("/"))
