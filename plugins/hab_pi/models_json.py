"""Pi's models.json, split in two: addresses and keys stay on the host, and Pi gets only the model's traits."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any, Self

from attrs import frozen

import hab
from hab.files import dump_json, read_text
from hab_pi.catalogue import PI_APIS

_APIS = {pi_name: our_name for our_name, pi_name in PI_APIS.items()} | {"azure-openai-responses": "responses"}
_PRICES = {"input": "input", "output": "output", "cacheRead": "cached", "cacheWrite": "cache_write"}
_TRAITS = (
    *("name", "reasoning", "thinkingLevelMap", "input", "inputLimits", "contextWindow", "maxTokens"),
    *("samplingParams", "samplingParamsByThinkingLevel", "compat"),
)
_VARIABLE = re.compile(r"\$\{(\w+)\}|\$([A-Za-z_]\w*)")
# Older versions of Pi named a variable with no dollar sign.
_BARE_VARIABLE = re.compile(r"[A-Z][A-Z0-9]*(_[A-Z0-9]+)+")
_SECRET_HEADER = re.compile("key|token|secret|auth|password|cookie", re.IGNORECASE)
_SECRET_URL = re.compile(r"//[^/]*@|[?&][^=&]*(key|token|secret|auth|password|sig|code)[^=&]*=", re.IGNORECASE)
#: Next to a run's copy, this file holds the path of the original. Only the original has the literal keys.
_SOURCE = ".source"


@frozen
class ModelsJson:
    """The value of the option `pi_models`."""

    providers: hab.Json

    @classmethod
    def read(cls, option: str | hab.Json | None) -> Self:
        """Read from an object, JSON text or a file path. Error messages never quote it, since it may hold a key."""
        config: Any = {"providers": {}} if option is None else option
        try:
            if isinstance(config, str):
                config = json.loads(config) if _is_inline(config) else _read_file(Path(config).expanduser())
            models_json = cls(config["providers"])
            for name, provider in config["providers"].items():
                for model in [*(model["id"] for model in provider.get("models", ())), ""]:
                    models_json._endpoint(name, model)
                    _traits(models_json._layers(name, model))
        except json.JSONDecodeError as error:
            raise hab.HabError(f"pi_models is not JSON: {error}.", "Give Pi's models.json, or its path.") from error
        except (LookupError, TypeError, AttributeError, ValueError) as error:
            form = '{"providers": {NAME: {"baseUrl": ..., "api": ..., "apiKey": "$VARIABLE", "models": [{"id": ...}]}}}'
            raise hab.HabError("pi_models is not in the form of Pi's models.json.", f"Write {form}.") from error
        return models_json

    def for_host(self, model: str) -> hab.Json:
        """The fields of `ModelSettings` with which the gateway reaches `model`."""
        provider, _, name = model.partition("/")
        options = self._endpoint(provider, name)
        if "api" in options:
            if options["api"] not in _APIS:
                raise hab.unknown("api that the gateway supports", options["api"], _APIS)
            options["api"] = _APIS[options["api"]]
        if any(
            value.startswith("!") for value in [options.get("api_key_var", ""), *options.get("headers", {}).values()]
        ):
            raise hab.HabError(f"pi_models runs a command for a key of {provider}.", 'Name a variable: "$VARIABLE".')
        return options

    def for_sandbox(self, settings: hab.ModelSettings, gateway: hab.Gateway, built_in: hab.Json) -> hab.Json:
        """The models.json that Pi reads. `built_in` is what Pi's catalogue says of the model.

        The model is always listed in full. Otherwise Pi picks a model with a similar name, or uses its default model's
        traits, and may let the provider fall back to another model.
        """
        # Pi silently drops images for a model that is not declared to accept them.
        model = _traits([{"input": ["text", "image"]}, built_in, *self._layers(settings.provider, settings.name)])
        # The gateway sets these two in each request. Pi needs them to fit the rest of the request around them.
        if effort := settings.reasoning_effort:
            model["reasoning"] = True
            level = {"off" if effort == "none" else effort: effort}  # Otherwise Pi uses the nearest level.
            model["thinkingLevelMap"] = {**(model.get("thinkingLevelMap") or {}), **level}
        if settings.max_tokens:
            model["maxTokens"] = settings.max_tokens
        route = {"api": PI_APIS[settings.api], "baseUrl": gateway.url}
        provider = {**route, "apiKey": gateway.token, "models": [{**model, **route, "id": gateway.model}]}
        return {"providers": {settings.provider: provider}}

    def _layers(self, provider: str, model: str) -> list[hab.Json]:
        """The user's settings for a model, most general first."""
        whole = self.providers.get(provider, {})
        listed = [entry for entry in whole.get("models", ()) if entry["id"] == model]
        return [whole, whole.get("modelOverrides", {}).get(model, {}), *listed]

    def _endpoint(self, provider: str, model: str) -> dict[str, Any]:
        layers = self._layers(provider, model)
        given = {key: value for layer in layers for key, value in layer.items()}
        headers = {name: value for layer in layers for name, value in _headers(provider, layer).items()}
        # Azure's users often give the key as a header alone.
        in_headers = next((value for name, value in headers.items() if _SECRET_HEADER.search(name)), "")
        key = _as_reference(given["apiKey"], f"{provider}_key") if given.get("apiKey") else in_headers
        if key and given.get("authHeader"):
            headers["Authorization"] = f"Bearer {key}"
        price = {
            our_name: float(given["cost"][pi_name])
            for pi_name, our_name in _PRICES.items()
            if pi_name in given.get("cost", ())
        }
        options = {
            "api": given.get("api") and str(given["api"]),
            "base_url": os.path.expandvars(given.get("baseUrl", "")),
            "api_key_var": variable[1] if (variable := _VARIABLE.search(key)) and key[0] != "!" else key,
            "headers": headers,
            # Pi requires a cost for each model, so people write zeros when the price is unknown.
            "price": price if any(price.values()) else None,
        }
        return {name: value for name, value in options.items() if value}


def copy_models(option: str, folder: Path) -> Path | None:
    """Write the file that `option` names into `folder`, with variables in place of its keys. None for inline JSON."""
    if _is_inline(option):
        return None
    providers = {name: _without_keys(name, fields) for name, fields in ModelsJson.read(option).providers.items()}
    (folder / "models.json").write_bytes(dump_json({"providers": providers}))
    (folder / _SOURCE).write_bytes(bytes(Path(option).expanduser().resolve()))
    return folder / "models.json"


def _is_inline(option: str) -> bool:
    return option.lstrip().startswith(("{", "["))


def _read_file(path: Path) -> Any:
    """Read a models.json. For a run's copy, also set the variables that replace the original's keys."""
    config = json.loads(read_text(path, max_bytes=16 << 20))
    # If the original is gone, the user can set the variables, and an error names any that is missing.
    with contextlib.suppress(OSError, hab.HabError, ValueError, LookupError, TypeError, AttributeError):
        original = Path(os.fsdecode(path.with_name(_SOURCE).read_bytes()))
        for name, fields in json.loads(read_text(original, max_bytes=16 << 20))["providers"].items():
            # If the address has changed since the copy was made, the key must not go to the old address.
            if fields.get("baseUrl") == config["providers"].get(name, {}).get("baseUrl"):
                _without_keys(name, fields)
    return config


def _without_keys(provider: str, layer: hab.Json) -> hab.Json:
    """The fields of a provider or a model that we use, with each literal key moved to an environment variable."""
    kept = {name: layer[name] for name in ("id", "api", "baseUrl", "authHeader", "cost", *_TRAITS) if name in layer}
    if _SECRET_URL.search(layer.get("baseUrl", "")):
        kept["baseUrl"] = _as_reference(layer["baseUrl"], f"{provider}_url")
    if layer.get("apiKey"):
        kept["apiKey"] = _as_reference(layer["apiKey"], f"{provider}_key")
    nested = {
        "headers": _headers(provider, layer),
        "models": [_without_keys(provider, model) for model in layer.get("models", ())],
        "modelOverrides": {id_: _without_keys(provider, each) for id_, each in layer.get("modelOverrides", {}).items()},
    }
    return kept | {name: value for name, value in nested.items() if value}


def _headers(provider: str, layer: hab.Json) -> dict[str, str]:
    return {
        name: _as_reference(value, f"{provider}_{name}") if _SECRET_HEADER.search(name) else _braced(value)
        for name, value in layer.get("headers", {}).items()
    }


def _traits(layers: list[hab.Json]) -> dict[str, Any]:
    traits = {trait: layer[trait] for layer in layers for trait in _TRAITS if trait in layer}
    traits["compat"] = {key: value for layer in layers for key, value in layer.get("compat", {}).items()}
    traits["compat"].pop("allowedFallbackModels", None)
    return traits


def _braced(value: str) -> str:
    return _VARIABLE.sub(lambda found: f"${{{found[1] or found[2]}}}", value)


def _as_reference(secret: str, purpose: str) -> str:
    """Turn a secret into a variable reference. A literal key moves to a variable, since settings are stored."""
    if _BARE_VARIABLE.fullmatch(secret):
        return f"${{{secret}}}"
    if secret.startswith("!"):
        return "!"  # A command is refused if it is used, and its text may hold a key.
    if _VARIABLE.search(secret):
        return _braced(secret)
    variable = "HAB_PI_" + re.sub("[^A-Z0-9]", "_", purpose.upper())
    hab.keep_secret(secret)
    os.environ[variable] = secret
    return f"${{{variable}}}"
