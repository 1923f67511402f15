"""A helper model's embeddings. They are retried, billed and journalled as calls are, but they are no steps."""

import hashlib
import json
import time
from typing import Protocol

import attrs

import hab
from hab.files import dump_json
from hab.record.history import compact
from hab_models.backoff import Backoff
from hab_models.budget import cost
from hab_models.calls import EMBEDDINGS, Calls
from hab_models.clients.failures import CallFailure, Failed, refused, transport_failure
from hab_models.clients.upstream import Received, WireRequest


class Recording(Protocol):
    """An earlier attempt's embeddings."""

    def take(self, line: hab.Json) -> hab.Json | None:
        """The journal's line that answers this new one, or None if the provider should be called."""


async def embed(calls: Calls, body: hab.Json, recording: Recording | None) -> tuple[int, hab.Json]:
    """The status and body for the agent. The journal has the response as text, since it is thousands of numbers."""
    body = {**body, "model": calls.settings.name, "stream": None}
    body = {name: value for name, value in body.items() if value is not None}
    digest = hashlib.sha256(json.dumps([calls.helper, body], sort_keys=True).encode()).hexdigest()
    line = {"at": time.time(), "helper": calls.helper, "request": body, "sha256": digest}
    try:
        if recording and (earlier := recording.take(line)):
            line |= {name: earlier[name] for name in ("status", "response", "usage", "rejected") if name in earlier}
        else:
            line |= await _ask(calls, body)
    except (hab.Stop, hab.Fault) as error:
        return _end(calls, refused(error))
    except Failed as error:
        return _end(calls, error.failure)
    except Exception as error:
        failure = calls.internal_error(error)
        return failure.status, failure.body
    finally:
        if calls.journal:
            calls.journal.write("embedding", line)
    if why := line.get("rejected"):
        calls.remember_fault(EMBEDDINGS, hab.Fault(hab.Ending.BAD_REQUEST, str(why)))
    else:
        calls.forget_faults(EMBEDDINGS)
    return int(str(line["status"])), json.loads(str(line["response"]))


def _end(calls: Calls, failure: CallFailure) -> tuple[int, hab.Json]:
    calls.meter.ended(failure.outcome)
    return failure.status, failure.body


async def _ask(calls: Calls, body: hab.Json) -> hab.Json:
    """What the provider answered. Raises `Failed` if it could not answer."""
    backoff = Backoff(calls.throttle, calls.meter, calls.settings.model_retries)
    while True:
        await backoff.wait()
        await calls.meter.ready()
        try:
            with calls.meter.call():
                answered = await _try(calls, body)
            calls.throttle.succeeded()
            return answered
        except Failed as error:
            if (final := backoff.failed(error.failure, can_retry=True)) is None:
                continue
            answered = {"status": final.status, "response": dump_json(final.body).decode()}
            if not isinstance(final.outcome, hab.Fault):  # A text that is too long is the agent's own mistake.
                return answered
            if final.outcome.kind in (hab.Ending.BAD_REQUEST, hab.Ending.FILTERED):
                return {**answered, "rejected": final.outcome.message}
            raise Failed(final) from None


async def _try(calls: Calls, body: hab.Json) -> hab.Json:
    await calls.upstream.receive(WireRequest("chat", body, from_agent=True, path="/embeddings"), received := Received())
    match received.body:
        case {"data": [_, *_], "usage": {"prompt_tokens": int(tokens)} | {"total_tokens": int(tokens)}} if tokens > 0:
            usage = attrs.evolve(hab.Usage(tokens), cost_usd=cost(calls.settings, hab.Usage(tokens)))
        case {"data": [_, *_]}:
            usage = hab.Usage(cost_usd=None)
        case _:
            raise Failed(transport_failure(calls.settings, "the reply holds no embedding"))
    calls.meter.spent(usage)
    return {"status": 200, "response": dump_json(received.body).decode(), "usage": compact(usage)}
