"""Posting to a model's server through the provider's SDK, with a key or a cloud's credentials."""

import urllib.request
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import attrs
import httpx2

import hab
from hab.files import dump_json
from hab_models.clients.envelopes import ENVELOPES, Post
from hab_models.clients.sign_in import SignIn
from hab_models.hosts import Host, host_named
from hab_models.settings import credentials, signing_cloud

_CONNECT_SEC = 20
#: An SDK's other default headers, such as those in ANTHROPIC_CUSTOM_HEADERS, are for its maker and may hold a key.
_HEADERS_FOR_ANY_HOST = ("accept", "content-type", "user-agent", "authorization", "x-api-key")


class Connection:
    """The SDK's client for one model. Creating it imports the SDK, which is slow."""

    def __init__(self, settings: hab.ModelSettings) -> None:
        self._settings = settings
        key, headers = credentials(settings)
        self._headers = {name.lower(): value for name, value in headers.items()}
        cloud = signing_cloud(settings)
        self._sign_in = SignIn(cloud, settings) if cloud else None
        self._host = host_named(settings.provider) if settings.api == "messages" else Host()
        self.envelope = ENVELOPES[self._host.envelope]
        self.sdk: Any
        client: Any
        if settings.api == "messages":
            import anthropic

            self.sdk, client = anthropic, anthropic.AsyncAnthropic
        else:
            import openai

            self.sdk, client = openai, openai.AsyncOpenAI
        url = urlsplit(settings.base_url)
        self._base_url, self._query = url._replace(query="").geturl(), dict(parse_qsl(url.query))
        try:
            self._client = client(
                api_key=key or "none",  # With no key, the SDK would look for its maker's in the environment.
                base_url=self._base_url,
                max_retries=0,
                http_client=_direct_client(url.netloc),
            )
        except (ValueError, ImportError, httpx2.InvalidURL) as error:
            # The error's own text may hold the proxy's password.
            cause = (
                f"The proxy in ALL_PROXY, HTTPS_PROXY, HTTP_PROXY or NO_PROXY cannot be used ({type(error).__name__})."
            )
            fix = f"Give an http, https or socks5 address, or add {url.hostname} to NO_PROXY."
            raise hab.Fault(hab.Ending.PROVIDER, f"{cause} {fix}", fatal=True) from None

    async def close(self) -> None:
        if self._sign_in:
            self._sign_in.close()
        await self._client.close()

    async def post(self, post: Post) -> httpx2.Response:
        """The response, with its body unread. If a cloud refuses its credentials, they are read again, once."""
        stall = self._settings.stall_timeout_sec
        timeout = httpx2.Timeout(
            stall if post.body.get("stream") else None, connect=min(stall, _CONNECT_SEC), pool=None
        )
        post = self.envelope.wrap(attrs.evolve(post, headers=self._with_own_headers(post.headers)))
        content, query = dump_json(post.body), {**self._query, **post.query}
        omitted = ["anthropic-version", *(() if self._host.takes_bearer_key else ["authorization"])]
        if self._settings.provider != self.sdk.__name__:
            omitted += [
                name for name in map(str.lower, self._client.default_headers) if name not in _HEADERS_FOR_ANY_HOST
            ]

        async def send(headers: Mapping[str, str]) -> httpx2.Response:
            options = {
                "headers": {**dict.fromkeys(omitted, self.sdk.omit), **headers},
                "params": query,
                "timeout": timeout,
                "follow_redirects": False,
            }
            events = self.sdk.AsyncStream[object]
            stream = await self._client.post(
                post.path, content=content, options=options, cast_to=object, stream=True, stream_cls=events
            )
            response: httpx2.Response = stream.response
            return response

        if not self._sign_in:
            return await send(post.headers)
        url = str(httpx2.URL(self._base_url + post.path, params=query or None))
        headers, signer = await self._sign_in.sign(url, post.headers, content)
        try:
            return await send(headers)
        except (self.sdk.AuthenticationError, self.sdk.PermissionDeniedError):
            headers, _ = await self._sign_in.sign(url, post.headers, content, refused=signer)
            return await send(headers)

    def _with_own_headers(self, agent_headers: Mapping[str, str]) -> dict[str, str]:
        """The SDK's version of the API is made explicit, so that an envelope can move it."""
        version = self._client.default_headers.get("anthropic-version")
        headers = {**({"anthropic-version": version} if version else {}), **agent_headers}
        for name, value in self._headers.items():
            headers[name] = f"{headers[name]},{value}" if headers.get(name) and name.endswith("-beta") else value
        return headers


def _direct_client(address: str) -> httpx2.AsyncClient | None:
    """A direct client if `NO_PROXY` names the address. The SDK's client would fail on an invalid, unused proxy."""
    if not (urllib.request.getproxies() and urllib.request.proxy_bypass(address)):
        return None
    return httpx2.AsyncClient(transport=httpx2.AsyncHTTPTransport(limits=httpx2.Limits(max_connections=None)))
