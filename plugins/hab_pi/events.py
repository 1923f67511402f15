"""Reading Pi's stream of JSON events while it runs."""

import contextlib
import json
import time
from typing import Any

import hab

_EVENT = '{"type":'
_ENDS = ("stop", "toolUse", "length")
_REFUSALS = ("refusal", "sensitive", "content_filter", "incomplete.content_filter")
# Most lines are fragments of a message that is later repeated whole, and they can be large.
_REDUNDANT = tuple(f'{_EVENT}"{kind}"' for kind in ("message_update", "tool_execution_update", "turn_end", "agent_end"))


class EventReader:
    """Records the events of one Pi process, and determines how it ended.

    The gateway records the model's requests and replies. This adds when each tool ran, whether it failed, and the
    output of the last tools if no request followed. Timestamps are the host's, with the durations that Pi measured.
    """

    def __init__(self, recorder: hab.Recorder, settings: hab.ModelSettings) -> None:
        self._recorder = recorder
        self._no_output = "" if settings.api == "messages" else "(no tool output)"
        self._replied_at = time.time()
        self._tool_times: dict[str, tuple[float, float]] = {}
        self._error: str | None = "Pi never called the model"
        self._settled = False

    def read(self, line: str) -> None:
        """Read one line of Pi's output. Anything that is not an event is ignored."""
        # Stray output with no trailing newline can precede an event on the same line.
        line = line[max(line.find(_EVENT), 0) :]
        if line.startswith(_EVENT) and not line.startswith(_REDUNDANT):
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
                self._handle(json.JSONDecoder().raw_decode(line)[0])

    def finish(self, output: hab.Output) -> None:
        """Raise `Stop` unless Pi finished its work. Its exit status is 0 even when the model's call has failed."""
        if output.exit_code:
            raise hab.Stop.exited(output.exit_code, output.text)
        if self._error or not self._settled:
            raise hab.Stop(hab.Ending.EXCEPTION, self._error or f"Pi ended early. {output.text.strip()[-1000:]}")

    def _handle(self, event: hab.Json) -> None:
        match event:
            case {"type": "message_end", "message": message}:
                self._record(message)
            case {"type": "tool_execution_end"}:
                self._tool_times[event["toolCallId"]] = self._times(event)
            case {"type": "agent_settled"}:
                self._settled = True

    def _record(self, message: hab.Json) -> None:
        match message["role"]:
            case "system":
                parts = [message["content"], *(message.get("sections") or {}).values()]
                if text := "\n\n".join(filter(None, map(_text, parts))):
                    self._recorder.add(hab.Message("system", text))
            case "user" | "custom":
                self._recorder.add(hab.Message("user", _text(message["content"])))
            # Pi treats a refusal as an error, but we score it as the model's answer.
            case "assistant" if message["stopReason"] in _ENDS or message.get("rawStopReason") in _REFUSALS:
                blocks = message["content"]
                text = "".join(block["text"] for block in blocks if block["type"] == "text")
                calls = tuple(_call(block) for block in blocks if block["type"] == "toolCall")
                self._recorder.add(hab.Reply(text=text, tool_calls=calls))
                self._error, self._replied_at = None, time.time()
            case "assistant":
                self._error = str(message.get("errorMessage") or f"Pi's call was {message['stopReason']}")
            case "toolResult":
                call_id, text = _call_id(message["toolCallId"]), _text(message["content"]) or self._no_output
                times = self._tool_times.pop(message["toolCallId"], None) or self._times(message)
                self._recorder.add(hab.ToolResult(call_id, text, message["isError"], *times))

    def _times(self, ended: hab.Json) -> tuple[float, float]:
        now = time.time()
        return max(now - (ended.get("durationMs") or 0) / 1000, self._replied_at), now


def _call(block: hab.Json) -> hab.ToolCall:
    error = block.get("argumentsError")
    malformed = None if error is None else error.partition("Received arguments:\n")[2]
    return hab.ToolCall(_call_id(block["id"]), block["name"], dict(block["arguments"]), malformed)


def _call_id(pi_id: str) -> str:
    # On the responses protocol Pi adds the id of the output item.
    return pi_id.partition("|")[0]


def _text(content: Any) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    return "\n".join(block["text"] if block["type"] == "text" else f"[{block['type']}]" for block in content)
