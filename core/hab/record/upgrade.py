"""Converting the records of earlier releases to the current format, in memory, as they are opened.

Each function takes parsed JSON and returns it as it would be written today.

- Format 1 had no journal and no named variants, and built `--instruction` into the run's tasks.
- Format 2 described an attempt's variant and lineage only in its metadata, which the user's `--metadata` could set too.
- Format 3 has the typed `agent` and `lineage`.
"""

import contextlib
import functools
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hab.conversation import Json
from hab.errors import HabError
from hab.files import load_json, read_log
from hab.record.metadata import LABEL_KEYS, LINEAGE_KEYS, user_key
from hab.record.variants import DEFAULT, REVISION_KEYS, Variant, VariantKey, address_hash, short_hash

#: The format of a run's ledger, plan and attempt folders.
FORMAT = 3

#: Keys that today's code derives, and that an earlier `--metadata` could set.
_DERIVED = frozenset(
    {"variant", "instruction", "judge", "rescored_from", "error_step", "explained_step", *LINEAGE_KEYS, *LABEL_KEYS}
)


def check_format(stored: Json, path: object, newest: int = FORMAT) -> None:
    if (found := stored.get("format", newest)) not in range(1, newest + 1):
        raise HabError(f"{path} has format {found}, which a newer hab wrote.", "Upgrade hab.")


class RunUpgrade:
    """Upgrades the attempts of the run in `folder`. Older formats stored some of their settings only in the plan."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def attempt(self, line: Json) -> Json:
        """A line of the ledger."""
        if line.get("format") == FORMAT:
            return line
        check_format(line, self._folder / "attempts.jsonl")
        metadata = task_metadata(self._without_user_keys(line))
        key = _variant_key(line)
        agent = self._variant(key, metadata)
        if lost := {"variant", "instruction"} & line.get("metadata", {}).keys() - metadata.keys():
            derived = load_json(agent, Variant).metadata()
            metadata = {**metadata, **{name: derived[name] for name in sorted(lost)}}
        if planned := self._planned_revision(key):
            recorded = self._recorded_revisions.get((key, line["suite"]), ())
            agent["revision"] |= {name: value for name, value in planned.items() if name not in recorded}
        return {
            **line,
            "agent": agent,
            "lineage": _lineage(metadata, has_failed=line.get("passed") is False),
            **{name: metadata.get(name) for name in ("run_id", "instruction_sha256", "rescored_from")},
            "metadata": metadata,
        }

    def start(self, stored: Json) -> Json:
        """`slot.json`, of an attempt that may not have finished."""
        if "variant" in stored:
            return stored
        slot, info = stored["slot"], stored.get("agent") or stored["byline"]
        variant = self._variant(_variant_key(slot), info)
        names = {name: info.get(name) for name in ("harness", "model", "model_provider")}
        return {**stored, "variant": variant, "trace_names": names}

    @functools.cached_property
    def _plan(self) -> Json:
        """A rescored run, or the copies of a run's parents, have none."""
        with contextlib.suppress(OSError, ValueError, TypeError, LookupError, AttributeError, HabError):
            return plan(json.loads((self._folder / "run.json").read_bytes()), self._folder)
        return {}

    @functools.cached_property
    def _agents(self) -> dict[VariantKey, Json]:
        return {_agent_key(agent): agent for agent in self._plan.get("agents", ())}

    def _without_user_keys(self, line: Json) -> Json:
        """The line's metadata, with a prefix on each derived key that has the user's value."""
        metadata, given = line.get("metadata", {}), self._plan.get("metadata")
        if not given:
            return dict(metadata)
        keys = {key for key in _DERIVED if key in metadata and metadata[key] == given.get(user_key(key), object())}
        # The record overwrote these, so the user's value was the true one.
        keys -= {"branch_kind", "branch_step"} if "parent_attempt_id" in metadata else set()
        keys -= {"judge"} if line.get("judge_usage", {}).get("input_tokens") else set()
        return _prefixed(metadata, keys)

    def _variant(self, key: VariantKey, metadata: Json) -> dict[str, Any]:
        agent, instruction = self._agents.get(key), metadata.get("instruction") or DEFAULT
        if agent and agent.get("instruction"):
            instruction = agent["instruction"]["name"]
        names = metadata.get("option_names") or (agent.get("options", ()) if agent else ())
        return {
            **dict(zip(("harness", "model", "name"), key, strict=True)),
            "options": _options(str(metadata.get("options") or ""), tuple(names)),
            "instruction": str(instruction),
            "revision": {name: str(metadata[name]) for name in REVISION_KEYS if metadata.get(name) is not None},
        }

    def _planned_revision(self, key: VariantKey) -> dict[str, str]:
        if (agent := self._agents.get(key)) is None:
            return {}
        address, judge_options = agent.get("options", {}).get("base_url"), self._plan.get("judge_options")
        revision = {"model_address": address_hash(address)} if address else {}
        return revision | ({"judge_settings": short_hash(judge_options)} if judge_options else {})

    @functools.cached_property
    def _recorded_revisions(self) -> dict[tuple[VariantKey, str], set[str]]:
        """The keys that scored attempts have, by variant and suite. In a resumed run they replace the plan's hashes."""
        found: dict[tuple[VariantKey, str], set[str]] = {}
        for line in read_log(self._folder / "attempts.jsonl"):
            if line.get("status") == "scored":
                key = _variant_key(line), line["suite"]
                found.setdefault(key, set()).update(name for name in REVISION_KEYS if line["metadata"].get(name))
        return found


def plan(stored: Json, folder: Path) -> Json:
    """`run.json`."""
    if stored["format"] == FORMAT:
        return stored
    check_format(stored, folder / "run.json")
    new = {**stored, "metadata": _prefixed(stored.get("metadata", {}), _DERIVED)}
    if (text := new.pop("instruction", None)) is not None:
        instruction = {"name": f"#{hashlib.sha256(text.encode()).hexdigest()[:12]}", "text": text}
        new["agents"] = [{**agent, "instruction": agent.get("instruction") or instruction} for agent in new["agents"]]
    new["branches"] = [{**branch, "lineage": _lineage(branch["metadata"])} for branch in stored.get("branches", ())]
    sandbox = stored.get("sandbox", {})
    if "signature" not in stored and sandbox.get("name") in ("bubblewrap", "ray") and any(folder.glob("tasks/*.json")):
        # Tasks that ran in place had no network in these sandboxes, and the run's later attempts must have none.
        new["sandbox"] = {**sandbox, "options": {**sandbox.get("options", {}), "offline": True}}
    return new


def outcome(stored: Json) -> Json:
    """`outcome.json`."""
    if "own_steps" in stored:
        return stored
    facts = dict(stored.get("facts", {}))
    steps = {"branch": "branch_own_step", "slip": "slip_step", "edited": "edited_steps"}
    return {
        **stored,
        "own_steps": {name: facts.pop(key) for name, key in steps.items() if key in facts},
        "facts": facts,
    }


def journal_lines(attempt_folder: Path) -> list[dict[str, Any]]:
    """The journal of an attempt of format 1, from its logs of the harness's report, the traffic and the costs."""
    reported, traffic, billed = ([*read_log(attempt_folder / f"{n}.jsonl")] for n in ("steps", "traffic", "usage"))
    n_reported, n_seen = (sum("reply" in line for line in lines) for lines in (reported, traffic))
    is_incomplete = any(line.get("notes", {}).get("incomplete") for line in traffic)
    if n_seen > n_reported or (n_seen and n_seen < n_reported and not is_incomplete) or not reported:
        lines = [*(line for line in reported if "notes" in line), *traffic]
        lines += [{"source": "traffic"}] if traffic else []
    else:
        lines = [*(line for line in traffic if "tools" in line), *reported]
    return [*lines, *billed]


def task_metadata(metadata: Json) -> Json:
    """The metadata of a task or an attempt. Before format 3, few of the users' own folders were marked restricted."""
    return {**metadata, "restricted": True} if "restricted" not in metadata and _is_users_data(metadata) else metadata


def _is_users_data(metadata: Json) -> bool:
    match metadata.get("dataset"):
        case "Cases in CareBench's schema":
            return True
        case "MedRBench":
            return not re.fullmatch(r"PMC\d+", str(metadata.get("case_id")))
        case "Auto-MD-bench":
            return metadata.get("as_published") is False
    return str(metadata.get("quote_warning")).endswith("If they are TREC's, they may not be redistributed.")


def _variant_key(line_or_slot: Json) -> VariantKey:
    return line_or_slot["harness"], line_or_slot["model"], line_or_slot.get("variant") or ""


def _agent_key(agent: Json) -> VariantKey:
    return agent["harness"], agent.get("model"), agent.get("name", "")


def _prefixed(metadata: Json, keys: Iterable[str]) -> dict[str, Any]:
    renamed = {key: user_key(key) for key in keys if user_key(key) not in metadata}
    return {renamed.get(key, key): value for key, value in metadata.items()}


@functools.lru_cache
def _options(text: str, names: tuple[str, ...]) -> dict[str, str]:
    """Parse `a=1 b=2`. The `names`, if known, keep a value that looks like another option from being split."""
    known = "|".join(map(re.escape, names)) or r"[\w.-]+"
    _, *parts = re.split(f"(?:^| )({known})=", text)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _lineage(metadata: Json, has_failed: bool = False) -> Json | None:
    if "parent_attempt_id" not in metadata:
        return None
    is_excused = "slip_excused" in metadata or (has_failed and "error_step" not in metadata)
    injection = {"slip": metadata.get("slip", ""), "step": metadata.get("slip_step"), "is_excused": is_excused}
    return {
        "kind": metadata.get("branch_kind", "branch"),
        "branch_id": metadata.get("branch_id", ""),
        "parent_id": metadata["parent_attempt_id"],
        "parent_run_id": metadata.get("parent_run_id", ""),
        "step": metadata.get("branch_step"),
        "own_step": metadata.get("branch_own_step"),
        "edits": metadata.get("branch_edits", ()),
        "edited_steps": metadata.get("edited_steps", ()),
        "injection": injection if injection["step"] else None,
    }
