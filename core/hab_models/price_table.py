"""Finding a model in genai-prices' bundled table, which has prices and context sizes."""

import re
from contextlib import suppress

import genai_prices
from genai_prices.types import PriceCalculation

import hab
from hab_models.hosts import host_named
from hab_models.names import known_name

#: The table has the prices of Vertex's global endpoint. From Claude 4.5 on, any other costs a tenth more.
_VERTEX_REGIONAL = re.compile(r"/locations/(?!global\b)")
_HAS_PREMIUM = re.compile(r"claude-[a-z]+-(?!4(-[01])?$)")
_PREMIUM = 1.1


def listed_cost(settings: hab.ModelSettings, usage: hab.Usage) -> float | None:
    """By the host's own price. For a Claude model that a cloud's list lacks, by Anthropic's."""
    host, model = host_named(settings.provider), known_name(settings)
    seller = host.price_list or settings.provider
    # The host's id comes first, since on Bedrock it says whether the price is the regional or the global one.
    entries = [
        (seller, settings.base_model or settings.name),
        *([(seller, model), ("anthropic", model)] if host.cloud else []),
    ]
    is_regional = host.envelope == "vertex" and _VERTEX_REGIONAL.search(settings.base_url)
    factor = _PREMIUM if is_regional and _HAS_PREMIUM.match(model) else 1
    found = next(filter(None, (_look_up(*entry, usage) for entry in entries)), None)
    return float(found.total_price) * factor if found else None


def claude_context(model: str) -> int | None:
    """The context size in tokens of the Claude model of that name."""
    found = _look_up("anthropic", model, hab.Usage())
    return found.model.context_window if found else None


def _look_up(seller: str, model: str, usage: hab.Usage) -> PriceCalculation | None:
    tokens = genai_prices.Usage(
        input_tokens=usage.input_tokens,
        cache_read_tokens=usage.cached_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    with suppress(LookupError):
        return genai_prices.calc_price(tokens, model, provider_id=seller)
    return None
