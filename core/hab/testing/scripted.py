"""A loopback model provider that speaks the real protocols and answers from a script."""

import base64
import contextlib
import hashlib
import json
import secrets
import socket
import struct
import threading
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from hab.agents import Api
from hab.conversation import Json, Usage
from hab.testing import scripted_replies as replies
from hab.testing.scripted_requests import Host, Invalid, check_request, input_items, read_request
from hab.testing.scripted_steps import Drop, Fail, Raw, Request, Say, Script, Stall, Step

_ROUTES: Mapping[str, Api] = {
    "/messages": "messages",
    "/messages/count_tokens": "messages",
    "/chat/completions": "chat",
    "/embeddings": "chat",
    "/responses": "responses",
    "/responses/input_tokens": "responses",
}
_USAGE = Usage(1000, 50, 400)


class ScriptedModel:
    """Serves Anthropic's messages and OpenAI's chat completions and responses, streamed or not, under any model name.

        with ScriptedModel([Call("bash", {"command": "ls"}), Say("Done.")]) as server:
            subprocess.run(["hab", "run", ...], env=os.environ | server.env)

    A list gives the step for each turn, counted from the request itself, so one script serves concurrent attempts.
    After its end the model says "Done.". A function gets each `Request`, on a separate thread, and returns a step;
    if it raises, so does leaving the `with` block. Every reply reports `usage`.

    `requests` holds the requests that reached the script. A wrong key or an invalid conversation is rejected first,
    and `rejected` holds the reasons. With `host`, the server also rejects the fields and settings that this host does.
    The host `vllm` counts tokens itself, and gives their ids when asked: one for each byte of the text.
    `embedded` holds the requests for embeddings, which are answered with a hash of each text.
    """

    def __init__(self, script: Script = (), *, usage: Usage = _USAGE, host: Host | None = None) -> None:
        self.script = script
        self.host = host
        self.usage = usage
        self.key = f"sk-scripted-{secrets.token_hex(12)}"
        self.requests: list[Request] = []
        self.rejected: list[str] = []
        self.embedded: list[Json] = []
        self._server = _Server(self)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"

    @property
    def env(self) -> dict[str, str]:
        """The variables that point both SDKs, and `hab`, at this server."""
        return {
            "ANTHROPIC_API_KEY": self.key,
            "ANTHROPIC_BASE_URL": self.url,
            "OPENAI_API_KEY": self.key,
            "OPENAI_BASE_URL": f"{self.url}/v1",
        }

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.stop()
        if self._server.script_errors:
            raise self._server.script_errors[0]


class _Server(ThreadingHTTPServer):
    """Listens on a free port, and holds what its handlers share."""

    request_queue_size = 256

    def __init__(self, model: ScriptedModel) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.model = model
        self.closing = threading.Event()
        self.stored: dict[str, list[Json]] = {}
        self.script_errors: list[Exception] = []

    def server_bind(self) -> None:
        # The inherited method looks up the host's name, which can take seconds.
        self.socket.bind(self.server_address)
        self.server_address = self.socket.getsockname()

    def serve(self) -> None:
        with self:
            while not self.closing.is_set():
                self.handle_request()

    def stop(self) -> None:
        self.closing.set()
        with contextlib.suppress(OSError):
            socket.create_connection(self.socket.getsockname()).close()  # Wakes `serve`.

    def step(self, request: Request) -> Step:
        self.model.requests.append(request)
        script = self.model.script
        if not callable(script):
            return script[request.turn] if request.turn < len(script) else Say("Done.")
        try:
            return script(request)
        except Exception as error:
            self.script_errors.append(error)
            return Fail(400, message=f"The script raised {error!r}.")


class _Handler(BaseHTTPRequestHandler):
    """Checks each request of one connection, and plays the script's step for it."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16
    server: _Server

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def finish(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().finish()

    def log_message(self, format: str, *args: Any) -> None:
        return

    def do_GET(self) -> None:
        self._send_json(404, {"error": {"type": "not_found_error", "message": "Not found"}})

    def do_POST(self) -> None:
        data = self._read_body()
        route = self.path.partition("?")[0]
        api = next((api for ending, api in _ROUTES.items() if route.endswith(ending)), None)
        if api is None or self.server.closing.is_set():
            return self.do_GET()
        headers = {name.lower(): value for name, value in self.headers.items()}
        keys = {headers.get(name, "").removeprefix("Bearer ") for name in ("authorization", "x-api-key", "api-key")}
        if self.server.model.key not in keys:
            return self._reject(api, Fail(401))
        if route.endswith("/embeddings"):
            return self._embed(json.loads(data))
        if route.endswith("_tokens"):
            return self._send_json(200, {"input_tokens": self.server.model.usage.input_tokens})
        try:
            body = json.loads(data)
            # Reject a lone surrogate, as the providers do.
            json.dumps([body["model"], body], ensure_ascii=False).encode()
            previous = body.get("previous_response_id")
            items = [*(self.server.stored[previous] if previous else ())]
            for item in input_items(body):
                items += self.server.stored[item["id"]] if item.get("type") == "item_reference" else [item]
            host = self.server.model.host
            request = read_request(api, self.path, headers, body, items, tools_take_images=host == "mistral")
            check_request(host, body)
        except (Invalid, ValueError, LookupError, TypeError, AttributeError) as error:
            return self._reject(api, Fail(400, message=str(error) if isinstance(error, Invalid) else repr(error)))
        return self._play(request, self.server.step(request), items)

    def _embed(self, body: Json) -> None:
        texts = [body["input"]] if isinstance(body.get("input"), str) else body.get("input")
        if not texts or not all(texts):
            return self._reject("chat", Fail(400, message="Invalid 'input': it cannot be empty."))
        self.server.model.embedded.append(body)
        data = []
        for index, text in enumerate(texts):
            vector = [byte / 256 for byte in hashlib.sha256(str(text).encode()).digest()[:8]]
            packed = base64.b64encode(struct.pack("<8f", *vector)).decode()
            is_packed = body.get("encoding_format") == "base64"
            data.append({"object": "embedding", "index": index, "embedding": packed if is_packed else vector})
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), self.server.model.usage.input_tokens)
        return self._send_json(200, {"object": "list", "model": body["model"], "data": data, "usage": usage})

    def _play(self, request: Request, step: Step, items: list[Json]) -> None:
        streamed = bool(request.body.get("stream"))
        if isinstance(step, Raw):
            return self._send_raw(step)
        if isinstance(step, Fail):
            status, body = replies.error(request.api, request.body["model"], step)
            if not (step.midstream and streamed):
                wait = {} if step.retry_after is None else {"retry-after": str(step.retry_after)}
                return self._send_json(status, body, {**wait, **step.headers})
            _, begun = replies.reply(request, Say("Interrupted."), self.server.model.usage)
            return self._send(step, [_event(next(begun)), _event(replies.error_event(request.api, body))], streamed)
        answer = step.answer if isinstance(step, Drop | Stall) else step
        whole, events = replies.reply(request, answer, self.server.model.usage, self.server.model.host)
        if request.api == "responses" and request.body.get("store") is not False:
            self.server.stored[whole["id"]] = [*items, *whole["output"]]
            self.server.stored.update({item["id"]: [item] for item in whole["output"]})
        if streamed:
            pieces = [*map(_event, events), *([_event("[DONE]")] if request.api == "chat" else [])]
        else:
            data = json.dumps(whole).encode()
            pieces = [data[: len(data) // 2], data[len(data) // 2 :]]
        return self._send(step, pieces, streamed)

    def _send(self, step: Step, pieces: list[bytes], streamed: bool) -> None:
        kind = "text/event-stream" if streamed else "application/json"
        self._begin(200, {"content-type": kind, "transfer-encoding": "chunked"})
        if isinstance(step, Drop | Stall):
            half = max(1, (len(pieces) - 1) // 2)
            self._chunk(b"".join(pieces[:half]))
            self.wfile.flush()
            pieces = pieces[half:] if isinstance(step, Stall) else []
            if not step.quietly if isinstance(step, Drop) else self.server.closing.wait(step.seconds):
                self.close_connection = True
                return
        if pieces:
            self._chunk(b"".join(pieces))
        self._chunk(b"")

    def _send_raw(self, step: Raw) -> None:
        if not isinstance(step.body, str | Mapping):
            self._send(step, [_event(event) for event in step.body], streamed=True)
            return
        data = (step.body if isinstance(step.body, str) else json.dumps(step.body)).encode()
        self._begin(step.status, {"content-type": step.content_type, "content-length": str(len(data))})
        self.wfile.write(data)

    def _reject(self, api: Api, fail: Fail) -> None:
        status, body = replies.error(api, "", fail)
        self.server.model.rejected.append(body["error"]["message"])
        self._send_json(status, body)

    def _send_json(self, status: int, body: Json, headers: Mapping[str, str] | None = None) -> None:
        data = json.dumps(body).encode()
        self._begin(status, {"content-type": "application/json", "content-length": str(len(data)), **(headers or {})})
        self.wfile.write(data)

    def _begin(self, status: int, headers: Mapping[str, str]) -> None:
        self.send_response_only(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _read_body(self) -> bytes:
        if "chunked" not in self.headers.get("transfer-encoding", ""):
            return self.rfile.read(int(self.headers.get("content-length") or 0))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size + 2)[:size])
        self.rfile.readline()
        return b"".join(chunks)


def _event(event: Json | str) -> bytes:
    if isinstance(event, str):
        return f"data: {event}\n\n".encode()
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()
