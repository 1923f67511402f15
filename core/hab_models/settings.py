"""Resolving a model's name, its options and the environment into `ModelSettings`, and reading its credentials."""

import math
import os
import re
from collections.abc import Iterator
from urllib.parse import parse_qsl, urlsplit

import attrs

import hab
from hab_models.clouds.credentials import AWS, Cloud
from hab_models.hosts import HOSTS, OPENAI_URL, Host, host_named

SETTINGS = frozenset(attrs.fields_dict(hab.ModelSettings)) - {"provider", "name"}

_APIS = ("messages", "chat", "responses")
_PRICES = {"input", "output", "cached", "cache_write"}
_VARIABLE = re.compile(r"\$\{([A-Za-z_]\w*)\}")
_CREDENTIAL = re.compile(
    r"(^|[-_])(authorization|(api|subscription|access)[-_]?key|token|secret|password)$|^key$", re.I
)
_KEY_HEADERS = ("api-key", "x-api-key", "authorization")
_HEADER_FIX = """Keep a key in a variable, and name that: --option headers='{"api-key": "${MY_KEY}"}'."""


def default_model() -> str:
    """`HAB_MODEL`, else the default of the first provider whose key is set."""
    defaults = _default_models()
    chosen = _variable("HAB_MODEL") or next((model for key, model in defaults.items() if _variable(key)), None)
    if not chosen:
        keys = " or ".join(defaults)
        raise hab.HabError("No model is chosen and no key is set.", f"Set {keys}, or give --model PROVIDER/NAME.")
    return chosen


def provider_of(model: str) -> str:
    provider, slash, _ = model.strip().partition("/")
    return provider.lower() if slash else "anthropic" if provider.startswith("claude") else "openai"


def resolve(model: str, options: hab.Json | None = None) -> hab.ModelSettings:
    """Validated settings for `PROVIDER/NAME`. The environment and the defaults fill in what `options` omits."""
    provider, name = provider_of(model), model.strip().split("/", 1)[-1]
    if not name or not re.fullmatch(r"[\w.-]+", provider):
        raise hab.HabError(f"{model!r} is not a model.", "Give PROVIDER/NAME, such as openai/gpt-5-mini.")
    given = {key: value for key, value in (options or {}).items() if value is not None}
    for key in given.keys() - SETTINGS:
        raise hab.unknown("model option", key, SETTINGS, f"See `hab options --model {provider}/{name}`.")
    if given.get("api", "chat") not in _APIS:
        raise hab.unknown("api", str(given["api"]), _APIS)

    host = host_named(provider, is_own_server="base_url" in given and given.get("api", "messages") != "messages")
    base_url = _base_url(provider, name, host, str(given.pop("base_url", "")).strip())
    api = host.api or ("responses" if base_url == OPENAI_URL else "chat")
    api = "chat" if base_url.endswith("/endpoints/openapi") else api  # Google's own models on Vertex
    fields = {"provider": provider, "name": name, "api": api, "base_url": base_url, "api_key_var": ""}
    try:
        settings = hab.configure(hab.ModelSettings, fields | given, owner=model)
    except hab.HabError as error:
        if "headers" in given and repr(given["headers"]) in error.cause:  # They may hold a key.
            raise hab.HabError("The option headers is not a JSON object of strings.", _HEADER_FIX) from None
        raise
    settings = _with_key_variable(settings, host)
    _check_ranges(settings)
    _check_storable(settings)
    if settings.token_ids and host.envelope:
        raise hab.HabError(f"{settings.id} gives no token ids.", "Leave token_ids out, or use a server such as vLLM.")
    return settings


def require_key(settings: hab.ModelSettings) -> None:
    """Raise `HabError` unless the key is set or a cloud's SDK can look for credentials, and headers can be filled."""
    credentials(settings)


def signing_cloud(settings: hab.ModelSettings) -> Cloud | None:
    """The cloud whose credentials are used, since the host's key is not set and the user has named no other."""
    host = host_named(settings.provider)
    return host.cloud if settings.api_key_var == host.key_variable and not _variable(host.key_variable) else None


def credentials(settings: hab.ModelSettings) -> tuple[str, dict[str, str]]:
    """The key, and the headers with their variables expanded. From this call on, `hab.redact` removes these secrets.

    The key is empty if a cloud's credentials are used.
    """
    cloud = signing_cloud(settings)
    if settings.api == "messages" and host_named(settings.provider).envelope == "bedrock" and not AWS.is_installed():
        raise hab.HabError(f"{settings.id} needs botocore, which is not installed.", f"Run {AWS.install_command}.")

    def secret(name: str) -> str:
        value = _variable(name)
        if not value:
            fix = "Export it, or name another variable with --option api_key_var=NAME."
            raise hab.HabError(f"{settings.id} needs {name}, which is not set.", fix)
        hab.keep_secret(value)
        if not (value.isascii() and value.isprintable()):
            raise hab.HabError(f"{name} holds a line break or a character outside ASCII.", "Copy the key again.")
        return value

    if cloud and not cloud.is_installed():
        cause = f"{settings.id} needs {settings.api_key_var}, which is not set, or {cloud.name} credentials"
        raise hab.HabError(f"{cause}, whose SDK is not installed.", f"Run {cloud.install_command}, or export the key.")
    headers = {
        name: _VARIABLE.sub(lambda match: secret(match[1]), text)
        for name, text in settings.headers.items()
        if not (cloud and f"${{{settings.api_key_var}}}" in text)
    }
    return "" if cloud else secret(settings.api_key_var), headers


def providers_with_own_address() -> tuple[str, ...]:
    """The providers whose default address is overridden by an environment variable."""
    with_default = (name for name, host in HOSTS.items() if host.url or host.find_url)
    return tuple(name for name in with_default if _variable(host_named(name).url_variable))


def place_variables_in_use() -> set[str]:
    """The variables that are set, of those that choose a cloud's region and account."""
    return {name for host in HOSTS.values() for name in host.place_variables if _variable(name)}


def has_default_address(settings: hab.ModelSettings) -> bool:
    host = host_named(settings.provider)
    try:
        default = _base_url(settings.provider, settings.name, host, "")
    except hab.HabError:  # It has none, or the cloud's region is not set.
        return False
    return settings.base_url == default and not _variable(host.url_variable)


def key_checks() -> Iterator[hab.Check]:
    for key, model in _default_models().items():
        name = f"{model.partition('/')[0]} key"
        if _variable(key):
            yield hab.Check(name, True, f"{key} is set")
        else:
            yield hab.Check(name, None, f"{key} is not set", f"Set it to run models such as {model}.")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _default_models() -> dict[str, str]:
    """Each host's default model, by the variable that holds the host's key."""
    hosts = {name: host_named(name) for name in HOSTS}
    return {host.key_variable: f"{name}/{host.default_model}" for name, host in hosts.items() if host.default_model}


def _base_url(provider: str, model: str, host: Host, given: str) -> str:
    url = given or _variable(host.url_variable) or (host.find_url() if host.find_url else host.url)
    if not url:
        with_default = ", ".join(name for name in HOSTS if HOSTS[name].url or HOSTS[name].find_url)
        fix = f"Set {host.url_variable} or add --option base_url=URL. Only {with_default} have a default."
        raise hab.HabError(f"The provider {provider!r} has no address.", fix)
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not re.search(r"\s", url)
    except ValueError:
        valid = False
    if not valid:
        where = "The option base_url" if given else host.url_variable
        raise hab.HabError(f"{where} is not an HTTP address.", "Give one such as http://localhost:8000/v1.")
    path = parts.path.rstrip("/") or host.url_path
    return parts._replace(path=host.complete_path(path, model) if host.complete_path else path).geturl()


def _with_key_variable(settings: hab.ModelSettings, host: Host) -> hab.ModelSettings:
    # An endpoint that takes its key in a custom header must not also be sent another provider's key.
    named = [
        match[1]
        for header, value in settings.headers.items()
        if header.lower() in (*_KEY_HEADERS, host.key_header.lower()) and (match := _VARIABLE.search(value))
    ]
    variable = settings.api_key_var or (named[0] if named else host.key_variable)
    if not re.fullmatch(r"[A-Za-z_]\w*", variable, re.ASCII):
        raise hab.HabError("api_key_var is not the name of a variable.", "Export the key, and give its name here.")
    headers = dict(settings.headers)
    if host.key_header and not named:
        headers[host.key_header] = f"${{{variable}}}"
    return attrs.evolve(settings, api_key_var=variable, headers=headers)


def _check_ranges(settings: hab.ModelSettings) -> None:
    price = settings.price
    rules = {
        "max_tokens must be at least 1": settings.max_tokens is None or settings.max_tokens >= 1,
        "temperature must be from 0 to 2": settings.temperature is None or 0 <= settings.temperature <= 2,
        "model_retries cannot be negative": settings.model_retries >= 0,
        "stall_timeout_sec must be above 0": 0 < settings.stall_timeout_sec < math.inf,
        "price needs input and output, may have cached and cache_write, and cannot be negative": price is None
        or ({"input", "output"} <= price.keys() <= _PRICES and all(0 <= each < math.inf for each in price.values())),
        "headers must be plain ASCII on one line": all(
            re.fullmatch(r"[\w-]+: [ -~]*", f"{name}: {value}", re.ASCII) for name, value in settings.headers.items()
        ),
    }
    for rule, holds in rules.items():
        if not holds:
            raise hab.HabError(f"An option of {settings.id} is out of range: {rule}.")


def _check_storable(settings: hab.ModelSettings) -> None:
    url = urlsplit(settings.base_url)
    literal = [name for name, value in settings.headers.items() if not _VARIABLE.search(value)]
    places = [f"The header {name}" for name in literal if _CREDENTIAL.search(name)]
    if url.username or url.password or any(_CREDENTIAL.search(name) for name, _ in parse_qsl(url.query)):
        places.append("The base URL")
    if places:
        raise hab.HabError(f"{places[0]} holds a credential, which would be stored with the run.", _HEADER_FIX)
