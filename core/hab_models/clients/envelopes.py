"""How a host wraps a protocol. Bedrock and Vertex serve Anthropic's messages under their own paths and fields."""

import base64
import json
import re
from collections.abc import AsyncIterator, Mapping
from typing import Any
from urllib.parse import quote

from attrs import frozen

import hab
from hab.files import dump_json
from hab_models.clients.failures import GUARDRAIL, error_body
from hab_models.clients.sse import read_events

_COUNT_TOKENS = "/count_tokens"
#: Caching no longer needs these flags, and both clouds refuse them.
_NEEDLESS_BETA = re.compile(r"prompt-caching-|extended-cache-ttl-")
#: The clouds have their own names for this version of the API, and none for later ones.
_FIRST_VERSION = "2023-06-01"


@frozen
class Post:
    """A request as it leaves. `path` follows the base URL, and the names of `headers` are in lower case."""

    path: str
    body: hab.Json
    headers: Mapping[str, str]
    query: Mapping[str, str]


class Envelope:
    """A host that serves a protocol as its maker does."""

    def wrap(self, post: Post) -> Post:
        return post

    def events(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[hab.Json]:
        return read_events(chunks)

    def unwrap(self, body: hab.Json) -> hab.Json:
        return body


class Vertex(Envelope):
    """Claude through `rawPredict`."""

    def wrap(self, post: Post) -> Post:
        body, headers, betas = _for_cloud(post, "vertex-2023-10-16")
        if post.path.endswith(_COUNT_TOKENS):
            method = "count-tokens:rawPredict"
        else:
            method = (
                f"{quote(body.pop('model'), safe='@')}:{'streamRawPredict' if body.get('stream') else 'rawPredict'}"
            )
        headers |= {"anthropic-beta": ",".join(betas)} if betas else {}
        return Post(f"/publishers/anthropic/models/{method}", body, headers, {})


class Bedrock(Envelope):
    """Claude through `InvokeModel`, which streams in AWS's binary format."""

    def wrap(self, post: Post) -> Post:
        body, headers, betas = _for_cloud(post, "bedrock-2023-05-31")
        if betas:
            body["anthropic_beta"] = list(dict.fromkeys([*body.get("anthropic_beta", ()), *betas]))
        model = quote(body.pop("model"), safe=":")
        method = "invoke-with-response-stream" if body.pop("stream", False) else "invoke"
        if post.path.endswith(_COUNT_TOKENS):
            # It counts only a request that it would run, which needs a limit above the thinking budget.
            limit = (body.get("thinking") or {}).get("budget_tokens", 0) + 1
            counted = base64.b64encode(dump_json({"max_tokens": limit, **body})).decode()
            method, body = "count-tokens", {"input": {"invokeModel": {"body": counted}}}
        return Post(f"/model/{model}/{method}", body, headers, {})

    async def events(self, chunks: AsyncIterator[bytes]) -> AsyncIterator[hab.Json]:
        from botocore.eventstream import EventStreamBuffer, ParserError

        frames = EventStreamBuffer()
        async for chunk in chunks:
            frames.add_data(chunk)
            try:
                for frame in frames:
                    headers = frame.headers
                    if headers[":message-type"] != "event":
                        said = json.loads(frame.payload or "{}")
                        message = said.get("message") or said.get("originalMessage") or headers.get(":error-message")
                        yield error_body(str(message), headers.get(":exception-type") or headers[":error-code"])
                    elif headers[":event-type"] == "chunk":
                        yield self.unwrap(json.loads(base64.b64decode(json.loads(frame.payload)["bytes"])))
            except ParserError as error:
                raise ValueError(error) from None

    def unwrap(self, body: hab.Json) -> hab.Json:
        if body.get("amazon-bedrock-guardrailAction") == "INTERVENED":
            # The guardrail's own text comes as if the model had written it.
            return error_body(GUARDRAIL, "content_filter")
        if "inputTokens" in body:
            return {"input_tokens": body["inputTokens"]}
        return {name: value for name, value in body.items() if not name.startswith("amazon-bedrock-")}


def _for_cloud(post: Post, first_version: str) -> tuple[dict[str, Any], dict[str, str], list[str]]:
    """The body with the API's version moved into it, the remaining headers, and the beta flags."""
    headers = dict(post.headers)
    version = headers.pop("anthropic-version")
    betas = [
        beta for beta in re.findall(r"[^,\s]+", headers.pop("anthropic-beta", "")) if not _NEEDLESS_BETA.match(beta)
    ]
    return {"anthropic_version": first_version if version == _FIRST_VERSION else version, **post.body}, headers, betas


ENVELOPES: Mapping[str, Envelope] = {"": Envelope(), "bedrock": Bedrock(), "vertex": Vertex()}
