"""The clouds' addresses, from the variables that Anthropic's SDK and the clouds' own tools read.

No region is assumed, since the region decides where patients' text goes.
"""

import os
import re
from collections.abc import Callable
from urllib.parse import urlsplit

import hab

_AWS_REGION = "AWS_REGION", "AWS_DEFAULT_REGION"
_VERTEX_REGION = "CLOUD_ML_REGION", "GOOGLE_CLOUD_LOCATION"
_VERTEX_PROJECT = "ANTHROPIC_VERTEX_PROJECT_ID", "GOOGLE_CLOUD_PROJECT"
_FOUNDRY_RESOURCE = "ANTHROPIC_FOUNDRY_RESOURCE"
AWS_VARIABLES = (*_AWS_REGION, "AWS_PROFILE")
VERTEX_VARIABLES = (*_VERTEX_REGION, *_VERTEX_PROJECT)
VARIABLES = (*AWS_VARIABLES, *VERTEX_VARIABLES, _FOUNDRY_RESOURCE)


def bedrock_url() -> str:
    return f"https://bedrock-runtime.{aws_region()}.amazonaws.com"


def aws_region(base_url: str = "") -> str:
    """The region that an address names, or else the one in the environment or the AWS profile."""
    if named := re.search(r"\bbedrock-runtime(?:-fips)?\.([a-z]+(?:-[a-z]+)+-\d+)\.", urlsplit(base_url).netloc):
        return named[1]
    return _part("Bedrock", "a region", *_AWS_REGION, otherwise=_profile_region)


def _profile_region() -> str:
    try:
        from botocore.exceptions import BotoCoreError
        from botocore.session import Session
    except ImportError:
        return ""
    try:
        return str(Session().get_config_variable("region") or "")
    except BotoCoreError as error:
        raise hab.HabError(f"The AWS profile cannot be read: {error}.", "Check AWS_PROFILE.") from None


def vertex_url() -> str:
    region = _vertex_region()
    special = {"global": "aiplatform", "us": "aiplatform.us.rep", "eu": "aiplatform.eu.rep"}
    return f"https://{special.get(region, f'{region}-aiplatform')}.googleapis.com/v1"


def vertex_path(path: str, model: str) -> str:
    """A base URL's path, continued to the project and region, and for Google's own models to their chat API."""
    if "/projects/" not in path:
        # A project that belongs to a domain is written `example.org:name`.
        project = _part("Vertex", "a project", *_VERTEX_PROJECT, pattern=r"\w[\w.:-]*")
        path = f"{path or '/v1'}/projects/{project}/locations/{_vertex_region()}"
    return f"{path}/endpoints/openapi" if model.startswith("google/") and "/endpoints/" not in path else path


def _vertex_region() -> str:
    return _part("Vertex", "a region", *_VERTEX_REGION)


def foundry_url() -> str:
    return f"https://{_part('Foundry', 'a resource', _FOUNDRY_RESOURCE)}.services.ai.azure.com/anthropic"


def _part(
    cloud: str,
    what: str,
    *variables: str,
    pattern: str = r"[A-Za-z0-9][A-Za-z0-9-]*",
    otherwise: Callable[[], str] = str,
) -> str:
    """The first of `variables` that is set. It becomes part of an address, so it must be a plain name."""
    name = next((name for name in variables if os.environ.get(name, "").strip()), variables[0])
    value = os.environ.get(name, "").strip() or otherwise()
    if not value:
        raise hab.HabError(f"{cloud} needs {what}.", f"Set {name}.")
    if not re.fullmatch(pattern, value, re.ASCII):
        raise hab.HabError(f"{value[:80]!r} is not the name of {what} of {cloud}.", f"Set {name} to the name alone.")
    return value
