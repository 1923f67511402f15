"""Giving a replay or a branch the embeddings that its parent got."""

import hab
from hab.files import load_json
from hab.record.journal import Journal
from hab.record.query import Entry
from hab_engine.agent.meters import AgentMeter

_LIMITS = (hab.Ending.TIME_LIMIT, hab.Ending.TOKEN_LIMIT, hab.Ending.COST_LIMIT)


class RecordedEmbeddings:
    """A branch asks the provider for any other text. A replay cannot, so it takes the next answer of the same shape."""

    def __init__(self, parent: Entry, meter: AgentMeter, *, is_replay: bool) -> None:
        self._stop_reason, self._meter, self._is_replay = parent.attempt.stop_reason, meter, is_replay
        lines = Journal(parent.run.file(parent.attempt.journal)).lines() if parent.attempt.journal else ()
        self._unused: list[hab.Json] = [line for kind, line in lines if kind == "embedding" and "response" in line]

    def take(self, line: hab.Json) -> hab.Json | None:
        found = next((each for each in self._unused if each["sha256"] == line["sha256"]), None)
        if found is None and self._is_replay:
            # The text may quote a tool's output, which can differ by a time or a name.
            found = next((each for each in self._unused if _shape(each) == _shape(line)), None)
            if found is None and self._stop_reason in _LIMITS:
                self._meter.end(limit := hab.Stop(str(self._stop_reason)))
                raise limit
            if found is None:
                raise hab.Fault(hab.Ending.DIVERGED, f"The agent asked {line['helper']} for an unrecorded embedding.")
        if found:
            self._unused.remove(found)
            self._meter.replayed(load_json(found.get("usage", {}), hab.Usage))
        return found


def _shape(line: hab.Json) -> hab.Json:
    texts = line["request"].get("input")
    return {**line["request"], "model": line["helper"], "input": len(texts) if isinstance(texts, list) else None}
