"""The scripted model behind Bedrock, Vertex, Foundry and Azure, each with its own paths, checks and errors.

They follow the cloud clients in Anthropic's SDK and botocore's description of Bedrock, and share no code with `hab`'s.
The features that they refuse are those that the real services' users have reported.
"""

import base64
import calendar
import contextlib
import hashlib
import hmac
import json
import re
import struct
import time
import zlib
from urllib.parse import quote, unquote

from hab.testing import ScriptedModel, scripted
from support.cloud_logins import GOOGLE_SCOPE, TokenService

REGION, PROJECT, LOCATION = "eu-west-2", "clinic-1", "europe-west1"
PROFILE_ARN = f"arn:aws:bedrock:{REGION}:123456789012:application-inference-profile/k3x9"
SONNET, HAIKU = "claude-sonnet-5-5", "claude-haiku-4-5"
#: Each cloud's ids, and the model behind each. The first is the one that most tests use.
MODELS = {
    "bedrock": {f"eu.anthropic.{SONNET}": SONNET, f"eu.anthropic.{HAIKU}-20251001-v1:0": HAIKU, PROFILE_ARN: SONNET},
    "vertex": {SONNET: SONNET, f"{HAIKU}@20251001": HAIKU},
    "foundry": {f"{SONNET}-prod": SONNET, "triage": SONNET},
    "azure": {"gpt-5-mini": "gpt-5-mini"},
}
_LACKING_BETA = re.compile("prompt-caching|extended-cache|advanced-tool-use")
_EXCEPTIONS = {
    400: "Validation",
    403: "AccessDenied",
    404: "ResourceNotFound",
    408: "ModelTimeout",
    424: "ModelError",
    429: "Throttling",
    503: "ServiceUnavailable",
}


class _Refused(Exception):
    """Its arguments are the status, body and headers to answer with."""


class _Front(scripted._Handler):
    """Checks a cloud's request, and passes it on as the maker's own API would have got it."""

    def do_POST(self):
        self.model, self.data = self.server.model, super()._read_body()
        self.route, _, self.query = self.path.partition("?")
        self.model.received.append((self.path, {k.lower(): v for k, v in self.headers.items()}, self.data))
        try:
            if self.model.errors:
                raise _Refused(*self.model.errors.pop(0))
            self.path, body = self.admit(json.loads(self.data))
        except _Refused as refusal:
            self.model.rejected.append(json.dumps(refusal.args[1]))
            return super()._send_json(*refusal.args)
        self.data = json.dumps(body).encode()
        del self.headers["api-key"]
        self.headers["api-key"] = self.model.key
        return super().do_POST()

    def _read_body(self):
        return self.data

    def has_token(self, scope):
        """A bearer token, with no key beside it."""
        scheme, _, token = self.headers.get("authorization", "").partition(" ")
        is_alone = not (self.headers["x-api-key"] or self.headers["api-key"])
        return is_alone and scheme == "Bearer" and (token == self.model.key or self.model.tokens.accepts(token, scope))


class _Bedrock(_Front):
    def admit(self, body):
        if not self.has_token("none"):
            self.verify_signature()
        route = re.fullmatch(r"/model/([^/]+)/(invoke|invoke-with-response-stream|count-tokens)", self.route)
        if not route:
            raise self.refusal(404, "UnknownOperation", "Unknown operation")
        if not (model := MODELS["bedrock"].get(unquote(route[1]))):
            raise self.refusal(400, "Validation", "The provided model identifier is invalid.")
        if route[2] == "count-tokens":
            body = json.loads(base64.b64decode(body["input"]["invokeModel"]["body"]))
        for name in body.keys() & {"model", "stream"}:
            raise self.refusal(400, "Validation", f"{name}: Extra inputs are not permitted")
        if body.pop("anthropic_version", None) not in ("bedrock-2023-05-31", "2026-10-21"):
            raise self.refusal(400, "Validation", "Invalid API version")
        if body.get("max_tokens", 0) <= body.get("thinking", {}).get("budget_tokens", 0):
            raise self.refusal(400, "Validation", "max_tokens: Field required")
        betas = body.pop("anthropic_beta", ())
        if any(_LACKING_BETA.match(beta) for beta in betas):
            raise self.refusal(400, "Validation", "invalid beta flag")
        if model == SONNET and any("strict" in tool for tool in body.get("tools", ())):
            raise self.refusal(400, "Validation", "tools.0.custom.strict: Extra inputs are not permitted")
        del self.headers["anthropic-beta"]  # It reads them only in the body.
        self.headers["anthropic-beta"] = ",".join(betas)
        path = "/v1/messages/count_tokens" if route[2] == "count-tokens" else "/v1/messages"
        return path, {**body, "model": model, "stream": route[2].endswith("stream")}

    def verify_signature(self):
        """Signature Version 4, from AWS's description of it."""
        form = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=([0-9a-f]{64})"
        if self.headers["x-api-key"] or not (given := re.fullmatch(form, self.headers.get("authorization", ""))):
            raise self.refusal(403, "MissingAuthenticationToken", "Missing Authentication Token")
        key_id, scope, names, signature = given.groups()
        grant = self.model.tokens.issued.get(token := self.headers["x-amz-security-token"])
        if not grant or grant["key_id"] != key_id:
            raise self.refusal(403, "UnrecognizedClient", "The security token included in the request is invalid.")
        if not self.model.tokens.accepts(token, "bedrock"):
            raise self.refusal(403, "ExpiredToken", "The security token included in the request is expired")
        moment = self.headers["x-amz-date"]
        canonical = [
            "POST",
            quote(self.route, safe="/"),  # It is encoded a second time.
            "&".join(sorted(filter(None, self.query.split("&")))),
            "".join(f"{name}:{' '.join(self.headers[name].split())}\n" for name in names.split(";")),
            names,
            hashlib.sha256(self.data).hexdigest(),
        ]
        key = f"AWS4{grant['secret']}".encode()
        for part in (parts := [moment[:8], REGION, "bedrock", "aws4_request"]):
            key = hmac.digest(key, part.encode(), "sha256")
        digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
        expected = hmac.digest(key, f"AWS4-HMAC-SHA256\n{moment}\n{scope}\n{digest}".encode(), "sha256").hex()
        is_recent = abs(calendar.timegm(time.strptime(moment, "%Y%m%dT%H%M%SZ")) - time.time()) < 300
        covers = {"host", "x-amz-date", "x-amz-security-token"} <= set(names.split(";"))
        if not (signature == expected and scope == "/".join(parts) and is_recent and covers):
            said = f"The request signature we calculated does not match. The Canonical String was {canonical}"
            raise self.refusal(403, "InvalidSignature", said)

    def refusal(self, status, kind, message):
        return _Refused(status, {"message": message}, {"x-amzn-errortype": f"{kind}Exception:http://internal/"})

    def _send_json(self, status, body, headers=None):
        if status == 200:
            return super()._send_json(status, {"inputTokens": body["input_tokens"]})
        refusal = self.refusal(status, _EXCEPTIONS.get(status, "InternalServer"), body["error"]["message"])
        return super()._send_json(*refusal.args)

    def _begin(self, status, headers):
        if headers["content-type"] == "text/event-stream":
            headers = {**headers, "content-type": "application/vnd.amazon.eventstream"}
        super()._begin(status, headers)

    def _send(self, step, pieces, streamed):
        if streamed:
            events = (json.loads(piece.partition(b"data: ")[2]) for piece in pieces)
            frames = b"".join(map(self.frame, events))
            frames = self.model.damage(frames) if self.model.damage else frames
            pieces = [frames[at : at + 97] for at in range(0, len(frames), 97)]  # Frames ignore HTTP's chunks.
        super()._send(step, pieces, streamed)

    def frame(self, event):
        """An error event becomes an exception, of the event's type if that names one."""
        if event["type"] == "error":
            kind = event["error"]["type"] if event["error"]["type"].endswith("Exception") else "internalServerException"
            headers, payload = {":message-type": "exception", ":exception-type": kind}, event["error"]
            payload = {"message": payload["message"]}
        else:
            if event["type"] == "message_stop":
                event["amazon-bedrock-invocationMetrics"] = {"invocationLatency": 5}
            headers = {":message-type": "event", ":event-type": "chunk"}
            payload = {"bytes": base64.b64encode(json.dumps(event).encode()).decode(), "p": "abcdefgh"}
        headers[":content-type"] = "application/json"
        head = b"".join(
            bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
            for name, value in headers.items()
        )
        data = json.dumps(payload).encode()
        prelude = struct.pack(">II", 16 + len(head) + len(data), len(head))
        message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + data
        return message + struct.pack(">I", zlib.crc32(message))


class _Vertex(_Front):
    def admit(self, body):
        if not self.has_token(GOOGLE_SCOPE):
            raise self.refusal(401, "UNAUTHENTICATED", "Request had invalid authentication credentials.")
        rest = self.route.removeprefix(f"/v1/projects/{PROJECT}/locations/{LOCATION}")
        if rest == "/endpoints/openapi/chat/completions" and body["model"].startswith("google/"):
            return "/v1/chat/completions", body
        route = re.fullmatch(r"/publishers/anthropic/models/([^/:]+):(rawPredict|streamRawPredict)", rest)
        is_count = bool(route) and route.groups() == ("count-tokens", "rawPredict")
        if not route or not (model := MODELS["vertex"].get(body.pop("model", "") if is_count else route[1])):
            raise self.refusal(404, "NOT_FOUND", "Publisher Model was not found or your project has no access to it.")
        if self.query:
            raise self.refusal(400, "INVALID_ARGUMENT", "Invalid JSON payload received. Cannot bind query parameter.")
        if "model" in body:
            raise self.refusal(400, "INVALID_ARGUMENT", "model: Extra inputs are not permitted")
        if body.pop("anthropic_version", None) not in ("vertex-2023-10-16", "2026-10-21"):
            raise self.refusal(400, "INVALID_ARGUMENT", "anthropic_version: Field required")
        if bool(body.get("stream")) != (route[2] == "streamRawPredict"):
            raise self.refusal(400, "INVALID_ARGUMENT", "The method and `stream` disagree.")
        if any(tool.get("strict") for tool in body.get("tools", ())):
            raise self.refusal(400, "FAILED_PRECONDITION", "Constraint vertexai.allowedPartnerModelFeatures violated")
        if _LACKING_BETA.search(self.headers.get("anthropic-beta", "")):
            raise self.refusal(400, "INVALID_ARGUMENT", "Unexpected value(s) for the `anthropic-beta` header.")
        return "/v1/messages/count_tokens" if is_count else "/v1/messages", {**body, "model": model}

    def refusal(self, status, word, message):
        body = {"error": {"code": status, "message": message, "status": word}}
        return _Refused(status, [body] if self.route.endswith("streamRawPredict") else body)


class _Azure(_Front):
    scope, prefix, key_header = "https://cognitiveservices.azure.com/.default", "/openai", "api-key"

    def admit(self, body):
        has_key = self.headers[self.key_header] == self.model.key
        # Anthropic's client for Foundry sends a key or a token, never both. OpenAI's sends Azure its key both ways.
        if not (
            self.has_token(self.scope) or (has_key and not (self.headers["authorization"] and "x-" in self.key_header))
        ):
            message = "Unauthorized. Access token is missing, invalid, audience is incorrect, or have expired."
            raise _Refused(401, {"statusCode": 401, "message": message})
        if not self.route.startswith(f"{self.prefix}/v1/"):
            raise _Refused(404, {"error": {"code": "404", "message": "Resource not found"}})
        if not (model := MODELS[self.model.cloud].get(body["model"])):
            raise _Refused(404, {"error": {"code": "DeploymentNotFound", "message": "It does not exist."}})
        if self.prefix == "/anthropic" and not self.headers["anthropic-version"]:
            raise _Refused(400, {"error": {"message": "anthropic-version: header is required"}})
        return self.path, {**body, "model": model}


class _Foundry(_Azure):
    scope, prefix, key_header = "https://ai.azure.com/.default", "/anthropic", "x-api-key"


_CLOUDS = {
    "bedrock": (_Bedrock, "aws", "ANTHROPIC_BEDROCK_BASE_URL", {"AWS_REGION": REGION}),
    "vertex": (
        _Vertex,
        "google",
        "ANTHROPIC_VERTEX_BASE_URL",
        {"ANTHROPIC_VERTEX_PROJECT_ID": PROJECT, "CLOUD_ML_REGION": LOCATION},
    ),
    "foundry": (_Foundry, "entra", "ANTHROPIC_FOUNDRY_BASE_URL", {}),
    "azure": (_Azure, "entra", "AZURE_OPENAI_ENDPOINT", {}),
}


@contextlib.contextmanager
def serving(cloud, monkeypatch, folder):
    """A `ScriptedModel` as that cloud, with the environment pointing at it and at its token service.

    `received` has each request as it came. `errors` are (status, body, headers) with which to answer the next ones.
    """
    front, login, url_variable, env = _CLOUDS[cloud]
    server = ScriptedModel(host="openai" if cloud == "azure" else "anthropic")
    server._server.RequestHandlerClass = front
    server.cloud, server.received, server.errors, server.damage = cloud, [], [], None
    server.tokens = TokenService(login, folder)
    server.model = f"{cloud}/{next(iter(MODELS[cloud]))}"
    for name, value in {url_variable: server.url, "NO_PROXY": "127.0.0.1", **env, **server.tokens.env}.items():
        monkeypatch.setenv(name, value)
    with contextlib.ExitStack() as stack:
        stack.callback(server.tokens.stop)
        yield stack.enter_context(server)
