"""The token ids and log-probabilities of a scripted vLLM, placed where its chat completions place them.

A token is one byte of UTF-8, so `bytes(ids)` gives the text. As Qwen3's template does, this one drops the reasoning of
the turns before the last user message.
"""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from hab.conversation import Json


def with_tokens(request: Json, whole: Json) -> Json:
    """The completion with its real token counts. The fields that were not asked for are null."""
    (choice,) = whole["choices"]
    prompt, ids = list(_prompt(request).encode()), list(_turn(choice["message"], with_reasoning=True).encode())
    has_ids = bool(request.get("return_token_ids"))
    entries = [{"token": chr(each), "logprob": -each / 256, "bytes": [each], "top_logprobs": []} for each in ids]
    logprobs = {"content": entries} if request.get("logprobs") else None
    return {
        **whole,
        "choices": [{**choice, "logprobs": logprobs, "token_ids": ids if has_ids else None}],
        "usage": {"prompt_tokens": len(prompt), "completion_tokens": len(ids), "total_tokens": len(prompt) + len(ids)},
        "prompt_token_ids": prompt if has_ids else None,
    }


def streamed(whole: Json, events: Iterable[Json]) -> Iterator[Json]:
    """The first chunk has the prompt's ids, and each later one a share of the completion's."""
    (choice,) = whole["choices"]
    first, *rest = ({name: value for name, value in each.items() if name != "prompt_token_ids"} for each in events)
    yield {**first, "prompt_token_ids": whole["prompt_token_ids"]}
    size = whole["usage"]["completion_tokens"] // sum(bool(event["choices"]) for event in rest) + 1
    for number, event in enumerate(rest):
        share = slice(number * size, (number + 1) * size)
        ids = choice["token_ids"] and choice["token_ids"][share]
        logprobs = choice["logprobs"] and {"content": choice["logprobs"]["content"][share]}
        yield {**event, "choices": [{**each, "logprobs": logprobs, "token_ids": ids} for each in event["choices"]]}


def _prompt(request: Json) -> str:
    messages = request["messages"]
    last_question = max((at for at, message in enumerate(messages) if message["role"] == "user"), default=-1)
    turns = (f"<{m['role']}>{_turn(m, with_reasoning=at > last_question)}" for at, m in enumerate(messages))
    return f"<tools>{json.dumps(request.get('tools') or [])}</tools>{''.join(turns)}<assistant>"


def _turn(message: Json, *, with_reasoning: bool) -> str:
    reasoning = with_reasoning and (message.get("reasoning") or message.get("reasoning_content"))
    content: Any = message.get("content") or ""
    text = content if isinstance(content, str) else "".join(part.get("text", "<image>") for part in content)
    functions = (call["function"] for call in message.get("tool_calls") or ())
    calls = "".join(f"<call>{each['name']} {_arguments(each['arguments'])}</call>" for each in functions)
    return f"{f'<think>{reasoning}</think>' if reasoning else ''}{text}{calls}<end>"


def _arguments(text: str) -> str:
    """vLLM parses a call's arguments for the template, so a client's spacing is lost."""
    try:
        return json.dumps(json.loads(text))
    except ValueError:
        return text
