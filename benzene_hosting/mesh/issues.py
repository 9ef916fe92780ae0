"""Failures, counted by signature between two reports. No message text is kept."""

import hashlib
from collections import Counter, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Final

from benzene import Context, PayloadError, Status
from benzene_hosting.mesh.events import Event, present

_CLASSES: Final[dict[str, str]] = {
    **dict.fromkeys(
        (Status.NOT_FOUND, Status.UNAUTHORIZED, Status.FORBIDDEN, Status.NOT_IMPLEMENTED, ""), "config-wiring"
    ),
    **dict.fromkeys((Status.SERVICE_UNAVAILABLE, Status.TIMEOUT, Status.TOO_MANY_REQUESTS), "dependency"),
    Status.UNEXPECTED_ERROR: "exception",
}
_REPORTED_ERRORS: Final = 10
_COUNTED_ERRORS: Final = 100


def classify(status: str, exception_type: str | None) -> str:
    if status in (Status.BAD_REQUEST, Status.VALIDATION_ERROR):
        return "validation"
    return "exception" if exception_type else _CLASSES.get(status, "unclassified")


@dataclass
class _Issue:
    first_seen: float
    latest: Event
    transport: str = ""
    hint: str | None = None
    count: int = 0
    exemplars: deque[str] = field(default_factory=lambda: deque(maxlen=3))
    errors: Counter[tuple[str, str]] = field(default_factory=Counter)


class Issues:
    def __init__(self, limit: int) -> None:
        #: The member names of the service's contract. A pointer with any other segment holds data.
        self.member_names: Collection[str] = ()
        self._limit = limit
        self._open: dict[tuple[str, str, str, str], _Issue] = {}
        self._unrouted = 0

    def __len__(self) -> int:
        return len(self._open)

    def add(self, event: Event, context: Context) -> None:
        key = (
            event.topic,
            event.version,
            classify(event.status, event.exception_type),
            event.exception_type or event.status,
        )
        unrouted = not _has_handler(context)
        issue = self._open.get(key)
        if issue is None:
            # Made-up topics get only part of the room, so that they cannot crowd out real failures.
            if len(self._open) >= self._limit or (unrouted and self._unrouted >= self._limit / 4):
                return
            self._unrouted += unrouted
            issue = self._open[key] = _Issue(event.started, event)
        issue.count += 1
        issue.first_seen = min(issue.first_seen, event.started)
        issue.latest, issue.transport, issue.hint = event, context.transport, None
        issue.exemplars.append(event.ids.trace)
        if unrouted and event.status == Status.NOT_FOUND:
            issue.hint = "no-handler"
        elif isinstance(context.error, PayloadError) and event.status == Status.BAD_REQUEST:
            issue.hint = "deserialization"
        for error in context.result.errors[:_COUNTED_ERRORS] if context.result else ():
            pair = self._without_data(error.field or ""), str(error.code or "")[:100]
            if any(pair) and (pair in issue.errors or len(issue.errors) < _COUNTED_ERRORS):
                issue.errors[pair] += 1

    def _without_data(self, pointer: str) -> str:
        segments = (
            part.replace("~1", "/").replace("~0", "~") for part in pointer.removeprefix("/").split("/")
        )
        # Short runs of digits are positions in a list; long ones may be keys, such as account numbers.
        known = all(part in self.member_names or (part.isdigit() and len(part) < 4) for part in segments)
        return pointer if known and len(pointer) <= 200 else ""

    def take(self, service: str) -> Iterator[dict[str, Any]]:
        """The issues since the last call, in their wire form."""
        taken, self._open, self._unrouted = self._open, {}, 0
        for key, issue in taken.items():
            topic, version, classification, _ = key
            ranked = sorted(issue.errors.items(), key=lambda entry: (-entry[1], entry[0]))[:_REPORTED_ERRORS]
            errors = [present(field=field, code=code, count=count) for (field, code), count in ranked]
            yield {
                "fingerprint": hashlib.sha256("|".join((service, *key)).encode()).hexdigest()[:32],
                "classification": classification,
                "service": service,
                "topic": topic,
                "transport": issue.transport,
                "status": issue.latest.status,
                "count": issue.count,
                "firstSeen": datetime.fromtimestamp(issue.first_seen, UTC),
                "lastSeen": datetime.fromtimestamp(issue.latest.started + issue.latest.seconds, UTC),
                "exemplarTraceIds": list(dict.fromkeys(issue.exemplars)),
                **present(version=version, exceptionType=issue.latest.exception_type),
                **present(resolutionHint=issue.hint, errors=errors),
            }


def _has_handler(context: Context) -> bool:
    try:
        return context.target is not None or context.invoker.select(context) is not None
    except Exception:  # A `VersionSelector` has raised, which is the failure to report.
        return False


def member_names(document: Any) -> Iterator[str]:
    """Every property name in a contract document's schemas."""
    if isinstance(document, dict):
        if isinstance(properties := document.get("properties"), dict):
            yield from properties
        document = list(document.values())
    if isinstance(document, list):
        for each in document:
            yield from member_names(each)
