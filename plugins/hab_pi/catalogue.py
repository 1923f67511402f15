"""Finding a model in Pi's catalogue, under its host's id or else under its maker's name for it."""

import asyncio
import json

import hab
from hab_models.hosts import HOSTS, host_named, host_serving
from hab_models.names import known_name

PI_APIS = {"messages": "anthropic-messages", "chat": "openai-completions", "responses": "openai-responses"}


async def built_in_traits(settings: hab.ModelSettings, sandbox: hab.Sandbox, folder: str) -> hab.Json:
    """The model's context size, thinking levels and so on. `folder` has a catalogue for each provider."""
    model, maker = known_name(settings), _maker(settings)
    # A deployment may be named after another model than the one that it serves.
    places = [
        *([] if settings.base_model else [(settings.provider, settings.name)]),
        *([(maker, model)] if maker else []),
    ]
    for provider, name in places:
        catalogue = json.loads(await sandbox.get(f"{folder}/{provider}.json") or "{}")
        if by_api := {api: each for api, models in catalogue.items() for each in models.values() if each["id"] == name}:
            # What an entry says about requests holds only for its own protocol.
            entry = by_api.get(PI_APIS[settings.api]) or {**next(iter(by_api.values())), "compat": {}}
            return {**entry, "compat": {**entry.get("compat", {}), **_lacking_at_cloud(settings)}}
    size = await asyncio.to_thread(_claude_context, model) if maker == "anthropic" else None
    return {"contextWindow": size} if size else {}


def require_known(settings: hab.ModelSettings) -> None:
    """Pi would run such a model with no thinking and a small context, under a label that does not say so."""
    if settings.api == "messages" and host_named(settings.provider).cloud and not _maker(settings):
        raise hab.HabError(
            f"Pi must know which Claude model {settings.id} is.",
            "Name it, as in --option base_model=claude-sonnet-5-5.",
        )


def _lacking_at_cloud(settings: hab.ModelSettings) -> hab.Json:
    """Features of Anthropic's own API that Pi would use in its first request, and that the cloud refuses.

    Bedrock refuses strict tools for most newer models, and Vertex unless an organisation's policy allows them.
    """
    cloud = host_named(settings.provider).envelope if settings.api == "messages" else ""
    lacking = ["supportsStrictTools"] if cloud else []
    if (cloud, known_name(settings)) == ("bedrock", "claude-opus-5"):
        lacking.append("supportsMidConvoEffort")
    return dict.fromkeys(lacking, False)


def _maker(settings: hab.ModelSettings) -> str | None:
    """The catalogue to fall back on: the maker's, if its own API is called or the user has named the model."""
    model = known_name(settings)
    if model.startswith("claude-") and (settings.api == "messages" or settings.base_model):
        return "anthropic"
    if model.startswith("gemini-") and (host_serving(settings).domain == HOSTS["gemini"].domain or settings.base_model):
        return "google"
    return "openai" if settings.base_model else None


def _claude_context(model: str) -> int | None:
    from hab_models.price_table import claude_context  # Late, since the table is slow to load.

    return claude_context(model)
