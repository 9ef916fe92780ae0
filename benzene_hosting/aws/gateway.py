"""HTTP events: API Gateway's REST and HTTP APIs, function URLs and load balancers."""

import binascii
import json
import sys
from typing import Any, ClassVar

from benzene import Context, Result
from benzene.dispatch.mapping import MAX_CONTENT_IN_MESSAGE
from benzene_hosting.aws.function import OUT_OF_TIME, Event, Source
from benzene_hosting.aws.http_events import locate, read_head
from benzene_hosting.host import AppBuilder, Host
from benzene_hosting.http.asgi import Refusal, Response, call_buffered
from benzene_hosting.http.mount import Http
from benzene_hosting.http.service import HttpService

_TEXT_TYPES = ("json", "text/", "xml", "javascript", "yaml", "urlencoded")
#: In base64, this much content fits the 1 MB of a reply to a load balancer.
_MAX_BALANCED = 700 * 1024
#: Text of this size fits any reply, even if JSON must write six bytes for each.
_ALWAYS_FITS = 160_000
_UNREADABLE = Result.bad_request("The body is marked as base64, and is not.")


class ApiGateway(Source):
    """Serves everything that `Http` does, with that mount's settings and middleware."""

    #: A prefix to remove from paths, where the event does not show it: a load balancer's rule, or a domain's
    #: mapping in front of a `$default` route.
    base_path: str = ""

    kind: ClassVar[str] = "ApiGateway"
    transport: ClassVar[str] = "http"

    def configure(self, app: AppBuilder) -> None:
        self._http = app.get_mount(Http)

    def bind(self, host: Host) -> None:
        self._service = HttpService(host, self._http, self.function, self)
        self._base = f"/{self.base_path.strip('/')}".rstrip("/")

    async def handle(self, event: Event, deadline: float | None, done: list[bool]) -> Event:
        request = event.get("requestContext") or {}
        method, query, headers, scheme, client = read_head(event, request)
        path, root = locate(event, request, self._base)
        text = event.get("body") or ""
        try:
            body = (
                binascii.a2b_base64(text, strict_mode=True)
                if event.get("isBase64Encoded")
                else text.encode("utf-8", "surrogatepass")
            )
        except ValueError:
            return self._refusal(event, 400, _UNREADABLE)
        response = await call_buffered(
            self._service,
            method,
            path,
            query,
            headers,
            body,
            root_path=root,
            scheme=scheme,
            client=client,
            benzene_deadline=deadline,
            benzene_event=event,
            benzene_max_content=_MAX_BALANCED if "elb" in request else MAX_CONTENT_IN_MESSAGE,
        )
        return _reply(response, event)

    def origin_of(self, context: Context) -> dict[str, Any]:
        match context.raw["benzene_event"].get("requestContext"):
            case {"identity": {"clientCert": {"subjectDN": subject}}} | {
                "authentication": {"clientCert": {"subjectDN": subject}}
            }:
                return {"certificate": subject}
        return {}

    def out_of_time(self, event: Event, done: list[bool]) -> Event:
        return self._refusal(event, 504, OUT_OF_TIME)

    def _refusal(self, event: Event, code: int, result: Result[Any]) -> Event:
        return _reply(self._service.responder.refuse(Refusal(code, result)), event)


def _reply(response: Response, event: Event) -> Event:
    code, raw, body = response
    request = event.get("requestContext") or {}
    headers: dict[str, str] = {}
    repeated: dict[str, list[str]] = {}
    for raw_name, raw_value in raw:
        name, value = raw_name.decode().lower(), raw_value.decode("latin-1")
        if name in repeated or name == "set-cookie":
            repeated.setdefault(name, []).append(value)
        elif name in headers:
            repeated[name] = [headers.pop(name), value]
        else:
            headers[name] = value
    text = _as_text(body, headers)
    if len(body) > _ALWAYS_FITS and text and _overflows(body, text, "elb" in request):
        text = None
    reply = {
        "statusCode": code,
        "headers": headers,
        "body": binascii.b2a_base64(body, newline=False).decode() if text is None else text,
        "isBase64Encoded": text is None,
    }
    if "elb" in request:
        from http.client import responses

        reply["statusDescription"] = f"{code} {responses.get(code, '')}".strip()
        if "multiValueHeaders" in event:  # A load balancer reads headers only in the form that it sent.
            del reply["headers"]
            return reply | {
                "multiValueHeaders": {name: [value] for name, value in headers.items()} | repeated
            }
        # This form has one value for each name, but tells names apart by their case.
        headers.update((_spelling(n), cookie) for n, cookie in enumerate(repeated.pop("set-cookie", ())))
    elif "http" not in request:
        return reply | {"multiValueHeaders": repeated}
    elif "set-cookie" in repeated:
        reply["cookies"] = repeated.pop("set-cookie")
    for name, values in repeated.items():
        headers[name] = ", ".join(values)
    return reply


def _as_text(body: bytes, headers: dict[str, str]) -> str | None:
    kind = headers.get("content-type", "json").lower()
    if body and ("content-encoding" in headers or not any(map(kind.__contains__, _TEXT_TYPES))):
        return None
    try:
        return body.decode()
    except UnicodeDecodeError:
        return None


def _overflows(body: bytes, text: str, balanced: bool) -> bool:
    """Whether escapes make text too large for a reply, which may still hold it in base64."""
    most = 1_000_000 if balanced else 6_250_000
    escapes_all = sys.version_info < (3, 12)  # Later runtimes leave what is not ASCII as it is.
    return len(body) * 6 > most and len(json.dumps(text, ensure_ascii=escapes_all).encode()) > most


def _spelling(number: int) -> str:
    """A different mix of cases of `set-cookie` for each number below 512."""
    letters = "".join(c.upper() if number >> place & 1 else c for place, c in enumerate("setcookie"))
    return f"{letters[:3]}-{letters[3:]}"
