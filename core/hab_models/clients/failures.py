"""Classifying a provider's error: as retryable, as the agent's result, or as a fault."""

import json
import re
from collections.abc import Collection, Mapping, Sequence

import attrs
from attrs import frozen

import hab
from hab import Ending
from hab.retry_after import retry_after
from hab_models.settings import signing_cloud

MALFORMED_CALL = "The model wrote a malformed tool call."
GUARDRAIL = "A Bedrock guardrail replaced the prompt or the reply."
_MAX_WAIT_SEC = 900
_MAX_BODY_CHARS = 1 << 20
# Providers agree on neither statuses nor codes for these errors, so the message text decides.
_CREDIT = re.compile(
    r"insufficient.(quota|credit|balance)|credit balance|billing_(error|hard|not)|api usage limits|spend.limit"
    r"|budget_exceeded|budget has been exceeded|requires billing to be enabled"
)
_THROTTLED = re.compile(r"rate.?limit|tokens per (min|day)|in_flight_budget|servicequotaexceeded")
_OVERFLOW = re.compile(
    r"context.?(length|window).?exceeded|exceed_context_size|maximum (context|prompt|model|input) length"
    r"|(exceed|longer than|greater than|larger than).{0,80}context.(length|window|size|limit)"
    r"|(prompt|input) (is )?too long|input token(s| count).{0,40}exceed|reduce the length of the messages"
    r"|`inputs` tokens \+|request_too_large.*request exceeds the maximum|n_keep\b.{0,80}n_ctx"
)
#: LM Studio's message for an overflow. With status 500 it comes from llama.cpp, when its slots share one cache.
_CONTEXT_EXCEEDED = "context size has been exceeded"
#: Corporate proxies also mention filters and policies, so only the providers' exact codes and phrases match.
_POLICY_CODES = r"content_filter|(content|responsibleai|misalignment)_?policy_?violation|(bio|cyber)_policy"
_FILTERED = re.compile(
    rf"{_POLICY_CODES}|content (filtering|management) policy|prohibited_content"
    r"|invalid_prompt.*(flagged|policy|safety)|content exists risk"
)
_OUTPUT_FILTERED = re.compile(r"output blocked|response was filtered")
_MODERATED = re.compile(rf"{_POLICY_CODES}|requires moderation")
_PROMPT_SIZE = re.compile(r"(\d{1,12}) (?:input tokens|in the messages|tokens from the input)")
_NO_MODEL = re.compile(
    r"model_not_found|deploymentnotfound|(invalid|unknown|not a valid|no such) model\b|model identifier is invalid"
    r"|on-demand throughput isn.t supported|not servable in region|not allowed to use publisher model"
)
_BAD_KEY = re.compile(
    r"api key (not valid|expired)|invalid.api.key|(incorrect|pass a valid) api key"
    r"|does not match resource (tenant|token)"
)
#: An AWS signature is as good as a key for its request. There are too many to give to `hab.keep_secret`.
_SIGNATURE = re.compile(r"(?<=Signature=)[0-9a-f]{64}")
_NO_ITEM = re.compile(r"previous.response|item with id")
#: The messages of Groq, Ollama, llama.cpp and vLLM for a tool call that they cannot parse.
_UNPARSED = re.compile(
    r"tool_use_failed|output_parse_failed|error parsing tool call|failed to parse (tool call|input at pos)"
    r"|tokens remaining in message header|while expecting start token"
)
#: Where Ollama and llama.cpp quote the unparsed call.
_QUOTED = re.compile(r"(?s)(?:raw='|at pos \d+: )(.*?)(?:', err=|\Z)")
_ABOUT_A_CALL = re.compile(r"\b(messages|input)[.\[]\d\S*\.(name|arguments|input)\b")
_ABOUT_CONTENT = re.compile(r"\b(messages|input|contents?)['\"]?(\.|\[|, )\d|\bparam=(messages|input)\b")
_REFUSING = re.compile(
    r"support|deprecated|invalid\b|unknown|unrecognized|not (permitted|allowed|available|enabled)|forbidden|must|should"
    r"|only|too large|maximum|cannot|can't"
)
#: How error messages name the request fields of our settings.
_SETTING_WORDS = {
    "temperature": re.compile(r"temperature"),
    "reasoning_effort": re.compile(
        r"effort|thinking\.(type|enabled|adaptive)|budget_tokens|reasoning.summar|support thinking"
    ),
    "max_tokens": re.compile(r"max_?(completion_|output_?|new_)?tokens|maximum tokens you requested"),
    "token_ids": re.compile(r"return_token_ids|logprobs"),
}
#: An error inside a stream follows a 200, so only its code identifies it.
_STATUSES = {
    **dict.fromkeys(("invalid_request_error", "context_length_exceeded", "exceed_context_size_error"), 400),
    **dict.fromkeys(("content_filter", "invalid_prompt", "bio_policy", "cyber_policy"), 400),
    **dict.fromkeys(("misalignment_policy_violation", "image_content_policy_violation"), 400),
    **dict.fromkeys(("rate_limit_error", "rate_limit_exceeded", "too_many_requests"), 429),
    "authentication_error": 401,
    "overloaded_error": 529,
    "validationException": 400,
    "throttlingException": 429,
}


@frozen
class CallFailure:
    """A try that gave no reply. `status` and `body` are what the gateway returns to an agent's client."""

    outcome: hab.Fault | hab.Stop | hab.Reply
    status: int
    body: hab.Json
    transient: bool = False
    retry_after: float | None = None
    #: No API answered: the connection failed, or a web page came back.
    no_api: bool = False


class Failed(Exception):
    """Ends a try with its `CallFailure`."""

    def __init__(self, failure: CallFailure) -> None:
        super().__init__(failure.status)
        self.failure = failure


def error_body(message: str, kind: str = "invalid_request_error") -> hab.Json:
    """An error body that the clients of every protocol can read."""
    return {"type": "error", "error": {"type": kind, "code": kind, "message": message}}


def transport_failure(settings: hab.ModelSettings, what: str, *, no_api: bool = False) -> CallFailure:
    """A failed connection or an unusable reply, with no error message from the provider."""
    message = _one_line(hab.redact(f"{settings.id} at {settings.base_url}: {what}"))
    return CallFailure(hab.Fault(Ending.PROVIDER, message), 502, error_body(message, "api_error"), True, None, no_api)


def refused(outcome: hab.Fault | hab.Stop, status: int = 400) -> CallFailure:
    """A call that was never sent."""
    return CallFailure(outcome, status, error_body(f"hab refused this call: {outcome}"))


def classify(
    settings: hab.ModelSettings,
    status: int | None,
    text: str,
    headers: Mapping[str, str],
    parameters: hab.Json | None = None,
    *,
    from_agent: bool = False,
) -> CallFailure:
    """`status` is None for an error inside a successful response. The last two arguments describe the request."""
    body, is_api_error = _as_error(hab.redact(_SIGNATURE.sub("[redacted]", text[:_MAX_BODY_CHARS])))
    error = body["error"]
    # OpenRouter says only "Provider returned error", and puts the provider's error in the metadata.
    metadata = error["metadata"] if isinstance(error.get("metadata"), dict) else {}
    inner = (
        _as_error(raw if isinstance(raw, str) else json.dumps(raw))[0]["error"] if (raw := metadata.get("raw")) else {}
    )
    codes = [
        str(each[name]) for each in (error, inner, metadata) for name in ("code", "type", "reason") if each.get(name)
    ]
    codes += headers.get("x-amzn-errortype", "").split(":")[:1]
    is_in_stream, status = status is None, status or _status_of(codes)
    error_text = _one_line(": ".join(str(each["message"]) for each in (error, inner) if each))
    words = " ".join([*codes, error_text[:2000], f"param={inner.get('param') or error.get('param')}"]).lower()
    wait = _retry_delay(error) if (asked := retry_after(headers)) is None else asked
    cloud = signing_cloud(settings)

    def fault(kind: Ending, fix: str = "", *, fatal: bool = False, transient: bool = False) -> CallFailure:
        message = f"{settings.id} answered {status}: {error_text[:500].rstrip('.')}. {fix}".strip()
        no_api = not is_api_error and status in (404, 405)
        return CallFailure(hab.Fault(kind, message, fatal=fatal), status, body, transient, wait, no_api)

    # This comes first, since the error may quote the model.
    if is_api_error and status in (400, 422, 500) and _UNPARSED.search(words):
        quoted = _QUOTED.search(str((inner or error)["message"]))
        written = (inner or error).get("failed_generation") or (quoted[1] if quoted else "")
        return CallFailure(hab.Reply(text=str(written), finish=Ending.INVALID_OUTPUT.value), 400, body)
    is_throttled = status == 429 or (status in (400, 402, 403, 413) and _THROTTLED.search(words))
    if (status == 402 and not is_throttled) or (_CREDIT.search(words) and "in_flight_budget" not in words):
        return fault(Ending.CREDIT, "Add credit or raise the account's limit.")
    if status == 401 or (status == 400 and _BAD_KEY.search(words)):
        return fault(Ending.AUTH, f"{cloud.login}." if cloud else f"Check {settings.api_key_var}.")
    if status < 400:
        return fault(Ending.PROVIDER, "A key is never sent after a redirect: give the final base URL.", fatal=True)
    if is_api_error and not is_throttled:
        if (status in (400, 413, 422, 500) and _OVERFLOW.search(words)) or (
            status == 400 and _CONTEXT_EXCEEDED in words
        ):
            if limit := _oversized_limit(parameters or {}, words):
                fix = f"The setting max_tokens={limit} leaves too little room for a prompt. Lower it, in a new run."
                return fault(Ending.BAD_REQUEST if from_agent and not settings.max_tokens else Ending.BAD_SETTING, fix)
            return CallFailure(hab.Stop(Ending.CONTEXT_OVERFLOW), status, body)
        if error_text == GUARDRAIL:
            return fault(Ending.FILTERED)
        if (status == 400 and _FILTERED.search(words)) or (status == 403 and _MODERATED.search(words)):
            if (is_in_stream or _OUTPUT_FILTERED.search(words)) and not re.search("prompt|input", words):
                return CallFailure(hab.Reply(finish="refusal"), status, body)
            return fault(Ending.FILTERED, "The model never saw this prompt.")
        our_fields = [] if from_agent else [name for name in parameters or () if name != "model"]
        if status in (400, 422) and (advice := _refused_setting(settings, our_fields, words)):
            return fault(Ending.BAD_SETTING, advice)
        if not _NO_ITEM.search(words) and (status in (404, 405, 501) or (status < 429 and _NO_MODEL.search(words))):
            fix = f"Check the model's name, and that {settings.base_url} serves it by the API in use."
            return fault(Ending.UNKNOWN_MODEL, fix)
        if status == 403:
            if cloud:
                return fault(Ending.AUTH, f"Check that your {cloud.name} credentials are current and may use it.")
            return fault(Ending.AUTH, f"Check what {settings.api_key_var} may use.")
        if status < 500 and status not in (408, 409, 413, 424, 425, 498, 499):
            return fault(Ending.BAD_REQUEST)
    kind = Ending.RATE_LIMIT if is_throttled else Ending.PROVIDER
    if wait is not None and wait > _MAX_WAIT_SEC:
        return fault(kind, f"It asks for a wait of {wait / 60:.0f} minutes.", fatal=True)
    is_from_proxy = not is_api_error and status < 500 and not is_throttled
    return fault(
        kind, "This is not an API error, so a proxy or a firewall may have sent it." * is_from_proxy, transient=True
    )


def blame_model_output(failure: CallFailure, history: Sequence[hab.Event], tools: Sequence[hab.Tool]) -> CallFailure:
    """Turn a rejected request into the agent's failure if the model's own output caused the rejection.

    That is the case if the error points at a tool call, or if the latest turn is of a kind that providers reject.
    """
    fault, last = failure.outcome, next((each for each in reversed(history) if isinstance(each, hab.Reply)), None)
    if not (last and isinstance(fault, hab.Fault) and fault.kind == Ending.BAD_REQUEST):
        return failure
    names = {tool.name for tool in tools}
    has_bad_call = any(call.malformed is not None or (names and call.name not in names) for call in last.tool_calls)
    is_blank = not (last.tool_calls or last.text.strip())
    if has_bad_call or is_blank or _ABOUT_A_CALL.search(fault.message):
        return attrs.evolve(failure, outcome=hab.Stop(Ending.INVALID_OUTPUT, fault.message))
    return failure


def _status_of(codes: Collection[str]) -> int:
    numbered = (int(code) for code in codes if re.fullmatch(r"[45]\d\d", code))
    return next(numbered, None) or next((_STATUSES[code] for code in codes if code in _STATUSES), 500)


def _retry_delay(error: hab.Json) -> float | None:
    """Google gives the wait in the body, as `"retryDelay": "26s"`."""
    found = re.search(r'"retryDelay": "(\d{1,9}(?:\.\d+)?)s"', json.dumps(error.get("details")))
    return float(found[1]) if found else None


def _oversized_limit(parameters: hab.Json, words: str) -> int | None:
    """The request's output limit, if that is what caused the overflow that the server reports.

    That is the case if the limit alone fills the context, or takes over a quarter of a context that the prompt fits.
    """
    if not (found := re.search(r"context length (?:is|of) (\d{1,12})", words)):
        return None
    size, prompt = int(found[1]), _PROMPT_SIZE.search(words)
    min_limit = size // 4 + 1 if prompt and int(prompt[1]) < size else size
    limits = (value for name, value in parameters.items() if _SETTING_WORDS["max_tokens"].fullmatch(name))
    return next((limit for limit in limits if isinstance(limit, int) and limit >= min_limit), None)


def _refused_setting(settings: hab.ModelSettings, fields: Collection[str], words: str) -> str | None:
    """Advice for the user, if the error concerns a field that every request of this run will have."""
    if _ABOUT_CONTENT.search(words) or not _REFUSING.search(words):
        return None
    for name, pattern in _SETTING_WORDS.items():
        if (value := getattr(settings, name)) is not None and value is not False and pattern.search(words):
            return f"The model refuses the setting {name}={value}. Change it or leave it out, in a new run."
    for name in dict.fromkeys([*settings.extra_body, *fields]):
        field = re.escape(name.lower())
        if re.search(rf"['\"`]{field}['\"`.]|(: |param=){field}\b|\b{field}:", words) or (
            "_" in name and name in words
        ):
            fix = "--option max_tokens=N" if name == "max_tokens" else f"""--option 'extra_body={{"{name}": null}}'"""
            fix = "Change it or leave it out of extra_body" if name in settings.extra_body else f"Add {fix}"
            return f"The model refuses the setting {name}. {fix}, in a new run."
    return None


def _one_line(text: str) -> str:
    return " ".join("".join(c if c.isprintable() else " " for c in text[:4000]).split())


def _as_error(text: str) -> tuple[hab.Json, bool]:
    """The error in the standard shape, and whether it looks like an API error: JSON with a message."""
    try:
        # JSON escapes can hide a key from the redaction of the raw text.
        body = hab.redact(json.loads(text))
    except (ValueError, RecursionError):
        return error_body(re.sub(r"<[^<>]*>", " ", text[:2000]).strip() or "no message", "api_error"), False
    match body[0] if isinstance(body, list) and body else body:
        case {"error": {"message": _}} as whole:
            return dict(whole), True
        case {"message": _} as error:
            return {"type": "error", "error": error}, True
        case {"error": detail} | {"detail": detail} | {"Message": detail}:
            return error_body(str(detail)[:2000], "api_error"), True
        case other:
            return error_body(str(other)[:2000], "api_error"), False
