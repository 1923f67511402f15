"""HTTP for small, unreliable hosts: few connections, shared pauses and bounded retries. It imports aiohttp."""

import asyncio
import hashlib
import importlib.metadata
import os
import re
import ssl
import time
import urllib.request
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

import aiohttp

import hab
from hab.retry_after import retry_after
from hab.terminal import say

CONNECTIONS = 8
TRIES = 8
#: The back-off starts at the first value, and doubles up to the second.
BACKOFF_SEC = (0.25, 4.0)
MAX_PAUSE_SEC = 300
#: The timeout for a response to begin, and for each block of it, so that a trickle also times out.
STALL_SEC = 20.0
_BLOCK_BYTES = 32 << 10
_ANNOUNCED_PAUSE_SEC = 3
MIRROR_FIX = "Set HAB_MIRROR to a URL or folder that has the file under that name."
MAX_BYTES = 512 << 20
_WEB_PAGE = re.compile(rb"\s*<(!doctype html|html|head|body)", re.IGNORECASE)


class Retryable(Exception):
    """The request failed or the bytes are wrong, and a retry may succeed."""


def base_name(url: str) -> str:
    return unquote(urlsplit(url).path).rpartition("/")[2]


def display_url(place: str | Path) -> str:
    """A URL without its password or its query, which may hold a token."""
    if isinstance(place, Path):
        return str(place)
    parts = urlsplit(place)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


def mirrored(url: str) -> str | Path:
    """Where to get a file: its URL, or its base name under `HAB_MIRROR`."""
    mirror = os.environ.get("HAB_MIRROR", "").strip()
    if not mirror:
        return url
    parts = urlsplit(mirror)
    if parts.scheme in ("http", "https"):
        return parts._replace(path=f"{parts.path.rstrip('/')}/{urlsplit(url).path.rpartition('/')[2]}").geturl()
    folder = Path(urllib.request.url2pathname(parts.path) if parts.scheme == "file" else mirror).expanduser()
    if not folder.is_dir():
        raise hab.HabError(f"HAB_MIRROR is {mirror}, which is neither a folder nor an http(s) URL.", "Fix or unset it.")
    if not (folder / base_name(url)).is_file():
        raise hab.HabError(f"HAB_MIRROR, {folder}, has no {base_name(url)}.", f"Download {url} into it, or unset it.")
    return folder / base_name(url)


class DownloadHost:
    """The connections of one fetch, and any pause that the host has asked for."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._slots = asyncio.Semaphore(CONNECTIONS)
        self._paused_until = 0.0

    @asynccontextmanager
    async def get(
        self, url: str, ranges: str = "", *, allow: Iterable[int] = ()
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """One request. Any status but 200, 206 or those in `allow` raises, as does a failure to read the body."""
        async with self._slots:
            while (pause := self._paused_until - time.monotonic()) > 0:
                await asyncio.sleep(pause)
            try:
                async with asyncio.timeout(STALL_SEC):
                    response = await self._session.get(url, headers={"Range": f"bytes={ranges}"} if ranges else {})
                async with response:
                    if response.status not in (200, 206, *allow):
                        await self._reject(url, response)
                    yield response
            except aiohttp.InvalidURL as error:
                raise hab.HabError(f"{display_url(url)} is not a usable address.", MIRROR_FIX) from error
            except aiohttp.TooManyRedirects as error:
                raise Retryable("it redirects in a loop") from error
            except TimeoutError as error:
                raise Retryable(f"the host stalled for {STALL_SEC:g} s") from error
            except (aiohttp.ClientError, OSError) as error:
                raise Retryable(getattr(error, "message", None) or str(error) or type(error).__name__) from error

    async def _reject(self, url: str, response: aiohttp.ClientResponse) -> None:
        status = f"HTTP {response.status}"
        if response.status < 500 and response.status not in (408, 425, 429):
            raise hab.HabError(f"Cannot get {display_url(url)}: {status}.", MIRROR_FIX)
        pause = retry_after(response.headers) or 0.0
        if pause > MAX_PAUSE_SEC:
            raise outage(url, f"{status}, and the host asks for a pause of {pause:.0f} s")
        now = time.monotonic()
        if now + pause > max(self._paused_until, now) + _ANNOUNCED_PAUSE_SEC:
            say(f"{status}: waiting {pause:.0f} s, as the host asks")
        self._paused_until = max(self._paused_until, now + pause)
        # Reading the error page to its end keeps the connection for the next try.
        await read_body(response, _BLOCK_BYTES)
        raise Retryable(status)


async def read_body(response: aiohttp.ClientResponse, limit: int) -> bytes:
    """The body, or its first `limit` bytes."""
    blocks = []
    while limit > 0:
        try:
            async with asyncio.timeout(STALL_SEC):
                blocks.append(await response.content.readexactly(min(limit, _BLOCK_BYTES)))
        except asyncio.IncompleteReadError as end:
            blocks.append(end.partial)
            break
        limit -= _BLOCK_BYTES
    return b"".join(blocks)


async def with_retries[T](place: str | Path, attempt: Callable[[], Awaitable[T]]) -> T:
    """Repeat `attempt` while it raises `Retryable`, up to `TRIES` times."""
    for tried in range(TRIES):
        try:
            return await attempt()
        except Retryable as error:
            reason = str(error)
        if isinstance(place, str) and tried < TRIES - 1:
            if tried == TRIES // 2:
                say(f"Still trying {display_url(place)}: {reason}")
            await asyncio.sleep(min(BACKOFF_SEC[0] * 2**tried, BACKOFF_SEC[1]))
    raise outage(place, reason)


def outage(place: str | Path, reason: str) -> Exception:
    """A `Fault` for a host, which may recover. A `HabError` for a file on disk, which will not."""
    if isinstance(place, Path):
        return hab.HabError(f"Cannot use {place}: {reason}.", "Download it again.")
    return hab.Fault(
        "download",
        f"Cannot get {display_url(place)}: {reason}. What was downloaded is saved: run the command again later, "
        "or set HAB_MIRROR to another URL or a folder.",
    )


async def gather_or_cancel[T](jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but the first failure cancels the other jobs."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def with_host[T](work: Callable[[DownloadHost], Awaitable[T]]) -> T:
    """Run `work` to completion, whether or not the caller is itself a coroutine."""

    async def main() -> T:
        headers = {
            # TREC's host refuses the user agents that libraries send by default.
            "User-Agent": f"HealthAgentBench/{importlib.metadata.version('healthagentbench')}",
            "Accept-Encoding": "identity",
        }
        connector = aiohttp.TCPConnector(limit=CONNECTIONS, ssl=_ssl_context())
        timeout = aiohttp.ClientTimeout(total=None)
        proxied = bool(urllib.request.getproxies())
        async with aiohttp.ClientSession(
            connector=connector, headers=headers, timeout=timeout, trust_env=proxied
        ) as session:
            return await work(DownloadHost(session))

    if not _in_coroutine():
        return asyncio.run(main())
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(asyncio.run, main()).result()


def _ssl_context() -> ssl.SSLContext | bool:
    """The system's certificate authorities, or httpx's where Python knows of none, as is common on macOS."""
    known = ssl.get_default_verify_paths()
    if known.cafile or known.capath:
        return True
    import httpx

    return httpx.create_ssl_context()


def _in_coroutine() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


def get_file(url: str, sha256: str | None) -> bytes:
    """A whole file, checked against `sha256` if that is given."""
    place = mirrored(url)
    wrong: list[str] = []

    async def attempt(host: DownloadHost) -> bytes:
        data = await _read(host, place)
        if len(data) > MAX_BYTES:
            raise hab.HabError(f"{display_url(place)} is over the limit of {MAX_BYTES >> 20} MiB.", MIRROR_FIX)
        digest = hashlib.sha256(data).hexdigest()
        if digest == sha256:
            return data
        if not data or _WEB_PAGE.match(data):
            raise Retryable("it is a web page, not the file" if data else "it is empty")
        if sha256 is None:
            return data
        wrong.append(digest)
        # Corruption in transit differs between tries. The same wrong bytes every time are a different file.
        if wrong.count(digest) == 4:
            raise hab.HabError(f"{display_url(place)} has the SHA-256 checksum {digest}, not {sha256}.", MIRROR_FIX)
        raise Retryable("its checksum is wrong")

    return with_host(lambda host: with_retries(place, lambda: attempt(host)))


async def _read(host: DownloadHost, place: str | Path) -> bytes:
    if isinstance(place, Path):
        with place.open("rb") as file:
            return file.read(min(place.stat().st_size, MAX_BYTES) + 1)
    async with host.get(place) as response:
        return await read_body(response, MAX_BYTES + 1)
