"""A client for ClinicalTrials.gov's API v2. It is apart from `ctgov` because it imports aiohttp."""

import asyncio
import json
import time
from pathlib import Path
from urllib.parse import urlencode

from attrs import frozen

import hab
from hab.files.web import DownloadHost, Retryable, display_url, mirrored, read_body, with_retries
from hab_matching.sources.ctgov import Query

URL = "https://clinicaltrials.gov/api/v2/studies"
#: The registry is reported to allow about 50 requests a minute.
INTERVAL_SEC = 1.5
#: The wait after HTTP 429. The retries then span more than a minute.
AFTER_REFUSAL_SEC = 10.0
PAGE_SIZE = 1000
#: More ids would make the URL too long for many servers.
IDS_PER_SEARCH = 200
_MAX_PAGE_BYTES = 512 << 20


class Refused(hab.HabError):
    """The registry does not accept the query or the page token."""


@frozen
class Page:
    """One response. The last page has no `next_token`; an earlier page may be empty."""

    body: bytes
    ids: list[str]
    next_token: str


def searches(query: Query) -> list[dict[str, str]]:
    """The parameters of each search that the query needs."""
    shared = {"query.cond": query.condition, "filter.overallStatus": ",".join(query.status)}
    batches = [query.ids[at : at + IDS_PER_SEARCH] for at in range(0, len(query.ids), IDS_PER_SEARCH)]
    return [shared | {"filter.ids": ",".join(batch)} for batch in batches] or [shared]


class Client:
    """Waits between requests, including retries."""

    def __init__(self, host: DownloadHost) -> None:
        if isinstance(place := mirrored(URL), Path):
            raise hab.HabError("HAB_MIRROR is a folder, which cannot answer a search of the registry.", "Unset it.")
        self._host, self._url = host, place
        self._next_at = 0.0

    async def page(self, search: dict[str, str], token: str) -> Page:
        parameters = {**search, "pageSize": PAGE_SIZE, "pageToken": token}
        url = f"{self._url}{'&' if '?' in self._url else '?'}{urlencode({k: v for k, v in parameters.items() if v})}"
        return await with_retries(url, lambda: self._try(url, token))

    async def _try(self, url: str, token: str) -> Page:
        await asyncio.sleep(self._next_at - time.monotonic())
        pause = INTERVAL_SEC
        try:
            async with self._host.get(url, allow=[400]) as response:
                body = await read_body(response, _MAX_PAGE_BYTES)
        except Retryable as error:
            pause = AFTER_REFUSAL_SEC if str(error) == "HTTP 429" else pause
            raise
        finally:
            self._next_at = time.monotonic() + pause
        if response.status == 400:
            said = body[:300].decode(errors="replace").strip()
            raise Refused(f"{display_url(url)} refuses the search: {said}.", "Fix [ctgov] in source.toml.")
        try:
            reply = json.loads(body)
            ids = [study["protocolSection"]["identificationModule"]["nctId"] for study in reply["studies"]]
        except (ValueError, LookupError, TypeError) as error:
            raise Retryable("the reply is not a page of studies") from error
        if token and reply.get("nextPageToken") == token:
            raise Retryable("the reply names itself as the next page")
        return Page(body, ids, str(reply.get("nextPageToken") or ""))
