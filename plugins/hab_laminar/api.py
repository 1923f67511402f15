"""Laminar's HTTP API: sending spans as OTLP, and reading them back with SQL.

OpenTelemetry's own exporter would not distinguish a wrong key from an outage, would add ambient `OTEL_*` headers, and
would repeat a request that may have arrived.
"""

import functools
import gzip
import json
import os
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from typing import Any

import httpx
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as service
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, ArrayValue, KeyValue
from opentelemetry.proto.trace.v1 import trace_pb2 as wire

import hab
from hab.files import dump_json
from hab_laminar.project import Project
from hab_laminar.spans import Span

#: Before compression. By default Laminar refuses requests over 5,242,880 bytes.
MAX_REQUEST_BYTES = 5_000_000
_TIMEOUT = httpx.Timeout(60, connect=10)
_SQL_FILTER = "IN {ids:Array(UUID)} AND start_time >= {since:DateTime64(3)}"

type Query = Callable[[str, dict[str, Any]], list[dict[str, Any]]]


class NotDelivered(Exception):
    """A request was not acknowledged. `status` is None when no answer came; `unsure` if it may have been stored."""

    def __init__(self, message: str, status: int | None = None, *, unsure: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.unsure = unsure

    @property
    def is_outage(self) -> bool:
        return self.status is None or self.status in (408, 429) or self.status >= 500

    @property
    def is_wrong_address(self) -> bool:
        return self.status is not None and (self.status in (404, 405) or 300 <= self.status < 400)


class Unreadable(hab.Fault):
    """The server does not answer queries, or not with this key."""


def batches(trace_id: str, spans: Iterable[Span]) -> Iterator[dict[str, wire.Span]]:
    """Encoded spans by their ids, in order, as many at a time as one request may hold."""
    batch: dict[str, wire.Span] = {}
    size = 0
    for span in spans:
        encoded = _encode(trace_id, span)
        cost = encoded.ByteSize() + 16  # With its framing.
        if batch and size + cost > MAX_REQUEST_BYTES:
            yield batch
            batch, size = {}, 0
        batch[span.id] = encoded
        size += cost
    if batch:
        yield batch


def send(project: Project, spans: Sequence[wire.Span]) -> None:
    """Send one request. With no spans, it only checks the key."""
    request = service.ExportTraceServiceRequest()
    if spans:
        request.resource_spans.add().scope_spans.add(scope={"name": "hab"}, spans=spans)
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "gzip"}
    response = post(project, "/v1/traces", gzip.compress(request.SerializeToString(), 1), headers)
    if "html" in response.headers.get("Content-Type", ""):
        raise NotDelivered(f"{project.url} answered with a web page, so it is not Laminar's API", 404)
    try:
        partial = service.ExportTraceServiceResponse.FromString(response.content).partial_success
    except DecodeError:
        return
    if partial.rejected_spans:
        raise NotDelivered(
            f"Laminar rejected {partial.rejected_spans} spans: {partial.error_message}", 200, unsure=True
        )


def post(project: Project, path: str, body: bytes, headers: dict[str, str]) -> httpx.Response:
    try:
        response = _client().post(
            project.url + path, content=body, headers={**headers, "Authorization": f"Bearer {project.key}"}
        )
    except httpx.HTTPError as error:
        never_sent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout)
        reason = str(error) or type(error).__name__
        raise NotDelivered(f"no answer from Laminar at {project.url} ({reason})", unsure=not never_sent) from error
    if not response.is_success:
        status = response.status_code
        message = f"Laminar at {project.url} answered {status} {' '.join(response.text[:200].split())}".rstrip()
        raise NotDelivered(message, status, unsure=status == httpx.codes.GATEWAY_TIMEOUT)
    return response


@functools.cache
def _client() -> httpx.Client:
    return httpx.Client(timeout=_TIMEOUT)


def lmnr_query(project: Project) -> Query:
    """Queries through Laminar's own client, which takes seconds to import."""
    # lmnr imports litellm, which would otherwise download a price list.
    os.environ.setdefault("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    from lmnr import LaminarClient

    client = LaminarClient(base_url=project.url, project_api_key=project.key, timeout=60)
    return client.sql.query


def plain_query(project: Project) -> Query:
    """The same request without that import, for use during a run."""

    def query(sql: str, parameters: dict[str, Any]) -> list[dict[str, Any]]:
        body = dump_json({"query": sql, "parameters": parameters})
        return list(post(project, "/v1/sql/query", body, {"Content-Type": "application/json"}).json()["data"])

    return query


def stored_span_ids(query: Query, attempts: Sequence[hab.Attempt]) -> dict[str, list[str]]:
    """The ids of each trace's spans, with repeats."""
    found: dict[str, list[str]] = {attempt.trace_id: [] for attempt in attempts}
    with _reading():
        for row in query(f"SELECT trace_id, span_id FROM spans WHERE trace_id {_SQL_FILTER}", _parameters(attempts)):
            found[row["trace_id"]].append(row["span_id"])
    return found


def stored_metadata(query: Query, attempts: Sequence[hab.Attempt]) -> dict[str, hab.Json]:
    """Each trace's metadata, which is empty for a trace that is not there."""
    found: dict[str, hab.Json] = {attempt.trace_id: {} for attempt in attempts}
    with _reading():
        for row in query(f"SELECT id, metadata FROM traces WHERE id {_SQL_FILTER}", _parameters(attempts)):
            value = row["metadata"] or {}
            found[row["id"]] = json.loads(value) if isinstance(value, str) else value
    return found


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, NotDelivered, ValueError, LookupError, TypeError, AttributeError) as error:
        reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        fix = "That needs Laminar's SQL API and a key with read access. `hab push` with no --verify needs neither."
        raise Unreadable("laminar", f"Cannot read traces back ({reason}). {fix}") from error


def _parameters(attempts: Sequence[hab.Attempt]) -> dict[str, Any]:
    # Without a bound on time, the query reads the project's whole history. The margin is for a sandbox's clock.
    since = min(datetime.fromisoformat(attempt.started_at) for attempt in attempts) - timedelta(days=1)
    return {"ids": [attempt.trace_id for attempt in attempts], "since": f"{since.astimezone(UTC):%Y-%m-%d %H:%M:%S}"}


def _encode(trace_id: str, span: Span) -> wire.Span:
    attributes = {
        "lmnr.span.type": span.type,
        "lmnr.span.path": [each.name for each in span.path],
        "lmnr.span.ids_path": [each.id for each in span.path],
        "lmnr.span.input": None if span.input is None else dump_json(span.input).decode(),
        "lmnr.span.output": None if span.output is None else dump_json(span.output).decode(),
        **span.attributes,
    }
    encoded = wire.Span(
        trace_id=uuid.UUID(trace_id).bytes,
        span_id=uuid.UUID(span.id).bytes[8:],
        parent_span_id=uuid.UUID(span.parent.id).bytes[8:] if span.parent else b"",
        name=_valid(span.name),
        kind=wire.Span.SPAN_KIND_INTERNAL,
        start_time_unix_nano=_nanoseconds(span.start),
        end_time_unix_nano=_nanoseconds(max(span.start, span.end)),
        attributes=_pairs(attributes),
    )
    if span.error:
        encoded.status.code, encoded.status.message = wire.Status.STATUS_CODE_ERROR, _valid(span.error.kind)
        # Laminar never reads the status. It treats a span as an error only if it has this event.
        details = {"exception.type": span.error.kind, "exception.message": span.error.message}
        encoded.events.add(name="exception", time_unix_nano=encoded.end_time_unix_nano, attributes=_pairs(details))
    return encoded


def _pairs(attributes: hab.Json) -> list[KeyValue]:
    return [KeyValue(key=_valid(key), value=_value(value)) for key, value in attributes.items() if value is not None]


def _value(value: object) -> AnyValue:
    match value:
        case bool():
            return AnyValue(bool_value=value)
        case int() if abs(value) < 1 << 63:
            return AnyValue(int_value=value)
        case float():
            return AnyValue(double_value=value)
        case str():
            return AnyValue(string_value=_valid(value))
        case list() if all(isinstance(each, str | int | float) for each in value):
            return AnyValue(array_value=ArrayValue(values=map(_value, value)))
    return AnyValue(string_value=dump_json(value).decode())


def _valid(text: str) -> str:
    # Protobuf refuses half of a surrogate pair, which a model can send.
    return text.encode("utf-8", "replace").decode()


def _nanoseconds(seconds: float) -> int:
    return max(0, round(seconds * 1e6)) * 1000
