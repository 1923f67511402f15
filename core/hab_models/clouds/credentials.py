"""Each cloud's credentials, through its maker's SDK, which finds them, keeps them and renews them. All of it blocks."""

import functools
import importlib.util
from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from attrs import frozen

import hab
from hab_models.clouds.addresses import aws_region

#: Gives the headers that authorise a POST, from its URL, headers and body.
type Signer = Callable[[str, Mapping[str, str], bytes], dict[str, str]]

_TOKEN_TIMEOUT_SEC = 20


@frozen(kw_only=True)
class Cloud:
    """A cloud whose own credentials can be used in place of a key."""

    name: str
    #: Our optional extra, and a module that it installs.
    extra: str
    module: str
    #: How a user gets credentials.
    login: str
    #: Reads the credentials afresh, for a base URL.
    new_signer: Callable[[str], Signer]

    def is_installed(self) -> bool:
        try:
            return importlib.util.find_spec(self.module) is not None
        except ModuleNotFoundError:  # The parent package is missing too.
            return False

    @property
    def install_command(self) -> str:
        return f"pip install 'healthagentbench[{self.extra}]'"


def _aws_signer(base_url: str) -> Signer:
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.exceptions import NoCredentialsError
    from botocore.session import Session

    region, session = aws_region(base_url), Session()
    session.set_config_variable("region", region)  # For assuming a role. botocore does not read AWS_REGION.
    if (credentials := session.get_credentials()) is None:
        raise NoCredentialsError

    def sign(url: str, headers: Mapping[str, str], content: bytes) -> dict[str, str]:
        current = credentials.get_frozen_credentials()
        for secret in filter(None, (current.access_key, current.secret_key, current.token)):
            hab.keep_secret(secret)
        request = AWSRequest("POST", url, dict(headers), content)
        SigV4Auth(current, "bedrock", region).add_auth(request)
        return dict(request.headers)

    return sign


def _google_signer(base_url: str) -> Signer:
    import google.auth
    from google.auth.transport.requests import Request

    credentials: Any
    credentials, _ = google.auth.default(scopes=["https://www.googleapis.com/auth/cloud-platform"])
    transport = functools.partial(Request(), timeout=_TOKEN_TIMEOUT_SEC)

    def sign(url: str, headers: Mapping[str, str], content: bytes) -> dict[str, str]:
        if not credentials.valid:
            credentials.refresh(transport)
        hab.keep_secret(credentials.token)
        signed = dict(headers)
        credentials.apply(signed)  # It also names the project that pays, which a user's own login needs.
        return signed

    return sign


def _entra_signer(audience: str, base_url: str) -> Signer:
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    if str(urlsplit(base_url).hostname).endswith(".azure.us"):  # Azure Government
        audience = audience.replace(".azure.com", ".azure.us")
    credential = DefaultAzureCredential(connection_timeout=_TOKEN_TIMEOUT_SEC, read_timeout=_TOKEN_TIMEOUT_SEC)
    get_token = get_bearer_token_provider(credential, f"{audience}/.default")

    def sign(url: str, headers: Mapping[str, str], content: bytes) -> dict[str, str]:
        hab.keep_secret(token := get_token())
        return {**headers, "authorization": f"Bearer {token}"}

    return sign


def entra(audience: str) -> Cloud:
    return Cloud(
        name="Entra",
        extra="azure",
        module="azure.identity",
        login="Run `az login`, or set a service principal's AZURE_ variables",
        new_signer=functools.partial(_entra_signer, audience),
    )


AWS = Cloud(
    name="AWS",
    extra="bedrock",
    module="botocore",
    login="Run `aws sso login`, or set AWS_PROFILE or AWS_ACCESS_KEY_ID",
    new_signer=_aws_signer,
)
GOOGLE = Cloud(
    name="Google Cloud",
    extra="vertex",
    module="google.auth",
    login="Run `gcloud auth application-default login`, or set GOOGLE_APPLICATION_CREDENTIALS",
    new_signer=_google_signer,
)
