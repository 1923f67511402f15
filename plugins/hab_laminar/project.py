"""Which Laminar project the traces go to."""

import hashlib
import os
from typing import Self
from urllib.parse import urlsplit

from attrs import field, frozen

import hab

KEY_VARIABLE = "HAB_LMNR_PROJECT_API_KEY"
URL_VARIABLE = "HAB_LMNR_BASE_URL"
_CLOUD = "https://api.lmnr.ai"


@frozen
class Project:
    """A server and a key. `url` always has its port, so that two spellings of one server are equal."""

    url: str
    key: str = field(repr=False)

    @classmethod
    def from_environment(cls) -> Self | None:
        """None without a key. Laminar's own variables are never read: they may belong to another project."""
        key = os.environ.get(KEY_VARIABLE, "").strip()
        if not key:
            return None
        if not (key.isascii() and key.isprintable()):
            raise hab.HabError(
                f"{KEY_VARIABLE} contains characters that are not valid in a key.", "Copy the key again."
            )
        return cls(_with_port(os.environ.get(URL_VARIABLE, "").strip() or _CLOUD), key)

    @property
    def destination(self) -> str:
        return "laminar-" + hashlib.sha256(f"{self.url}\n{self.key}".encode()).hexdigest()[:16]


def _with_port(url: str) -> str:
    try:
        parts = urlsplit(url)
        default_port = {"http": 80, "https": 443}[parts.scheme]
        port = parts.port or default_port
        if not parts.hostname or parts.username or parts.query or parts.path.strip("/") not in ("", "v1", "v1/traces"):
            raise ValueError(url)
    except (KeyError, ValueError):
        raise hab.HabError(
            f"{URL_VARIABLE} is not a server's address.", "Give a scheme, host and port, as in http://localhost:8000."
        ) from None
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    return f"{parts.scheme}://{host}:{port}"
