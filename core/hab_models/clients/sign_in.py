"""Authorising requests with a cloud's short-lived credentials, off the event loop."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import hab
from hab.terminal import one_line
from hab_models.clients.failures import CallFailure, Failed, error_body
from hab_models.clouds.credentials import Cloud, Signer

# This SDK also logs each error that it raises, which would reach the terminal without redaction.
logging.getLogger("azure").addHandler(logging.NullHandler())


class SignIn:
    """One model's credentials. They are used on one thread, so that calls share a renewal and do not race for it."""

    def __init__(self, cloud: Cloud, settings: hab.ModelSettings) -> None:
        self._cloud = cloud
        self._settings = settings
        self._thread = ThreadPoolExecutor(1, "hab-sign-in")
        self._signer: Signer | None = None
        self._has_worked = False

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)

    async def sign(
        self, url: str, headers: Mapping[str, str], content: bytes, refused: Signer | None = None
    ) -> tuple[dict[str, str], Signer]:
        """The headers to send, and what signed them. Pass that back as `refused` to have the credentials read again."""
        return await asyncio.wrap_future(self._thread.submit(self._sign, url, headers, content, refused))

    def _sign(
        self, url: str, headers: Mapping[str, str], content: bytes, refused: Signer | None
    ) -> tuple[dict[str, str], Signer]:
        try:
            if self._signer is None or self._signer is refused:
                self._signer = self._cloud.new_signer(self._settings.base_url)
            signed = self._signer(url, headers, content)
        except Exception as error:  # A chain of credentials runs programs and reads files, and may raise anything.
            self._signer = None  # The user may sign in again before the next try.
            raise Failed(self._failure(error)) from None
        self._has_worked = True
        return signed, self._signer

    def _failure(self, error: Exception) -> CallFailure:
        """The SDKs do not tell an outage from a refusal, so credentials that have worked before are tried again."""
        cloud, settings = self._cloud, self._settings
        why = one_line(hab.redact(str(error) or type(error).__name__))[:600].rstrip(".")
        if self._has_worked:
            message = f"The {cloud.name} credentials for {settings.id} could not be renewed: {why}. {cloud.login}."
        else:
            cause = f"{settings.id} needs {cloud.name} credentials, or a key in {settings.api_key_var}"
            message = f"{cause}: {why}. {cloud.login}."
        # The agent is not told the SDK's words, which may name the user's files and accounts.
        body = error_body("hab has no credentials for the model.", "authentication_error")
        return CallFailure(hab.Fault(hab.Ending.AUTH, message), 401, body, transient=self._has_worked)
