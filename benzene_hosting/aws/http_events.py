"""Reads the request in an HTTP event, in each of its formats."""

import re
from collections.abc import Iterable
from typing import NamedTuple
from urllib.parse import quote, unquote, urlencode

from benzene_hosting.aws.function import Event


class Head(NamedTuple):
    method: str
    #: Still percent-encoded.
    query: str
    headers: Iterable[tuple[str, str]]
    scheme: str
    client: tuple[str, int] | None


def read_head(event: Event, request: Event) -> Head:
    """`request` is the event's `requestContext`."""
    if v2 := request.get("http"):
        method, address = v2["method"], v2.get("sourceIp")
        query, headers = event.get("rawQueryString") or "", _v2_headers(event)
    else:
        method, address = event.get("httpMethod", "GET"), (request.get("identity") or {}).get("sourceIp")
        query, headers = _v1_query(event, encoded="elb" in request), _v1_headers(event)
    scheme = "https"
    if "elb" in request:
        forwarded = dict(headers)
        # The load balancer appends the address that it saw; the caller wrote the others.
        address = forwarded.get("x-forwarded-for", "").rpartition(",")[2].strip()
        scheme = forwarded.get("x-forwarded-proto", scheme)
    return Head(method, query, headers, scheme, (address, 0) if address else None)


def _v2_headers(event: Event) -> Iterable[tuple[str, str]]:
    headers: dict[str, str] = event.get("headers") or {}
    if cookies := event.get("cookies"):
        headers = {**headers, "cookie": "; ".join(cookies)}
    return [pair for pair in headers.items() if pair[1] is not None]


def _v1_headers(event: Event) -> list[tuple[str, str]]:
    pairs = [
        (name.lower(), value)
        for name, values in (event.get("multiValueHeaders") or {}).items()
        for value in values or ()
        if value is not None
    ]
    listed = dict(pairs)
    for name, value in (event.get("headers") or {}).items():
        if value is not None and name.lower() not in listed:
            pairs.append((name.lower(), value))
    return pairs


def _v1_query(event: Event, encoded: bool) -> str:
    single, several = event.get("queryStringParameters"), event.get("multiValueQueryStringParameters")
    if not (single or several):
        return ""
    merged = {name: [value] for name, value in (single or {}).items()}
    merged.update((name, values) for name, values in (several or {}).items() if values)
    pairs = [(name, value or "") for name, values in merged.items() for value in values]
    return "&".join(map("=".join, pairs)) if encoded else urlencode(pairs, errors="replace")


def locate(event: Event, request: Event, base: str) -> tuple[str, str]:
    """The percent-encoded path, and the decoded prefix of it that is a stage or base path."""
    path: str = event.get("rawPath") or event.get("path") or request.get("http", {}).get("path") or "/"
    domain = request.get("domainName") or ""
    http_api = "version" in event and ".lambda-url." not in domain
    if "%" in path and http_api and not _is_encoded(path):
        path = quote(path, errors="replace")
    plain = unquote(path).rstrip("/")
    root = _outside_route(event, plain, own_domain=bool(domain) and ".execute-api." not in domain)
    if root is None:
        stage = f"/{request.get('stage')}"
        # The default stage is in no URL. Removing it would give each route a path that no authorizer guards.
        in_path = http_api and stage != "/$default"
        root = stage if in_path and f"{plain}/".startswith(f"{stage}/") else ""
    if base and not root.endswith(base) and f"{plain}/".startswith(f"{root}{base}/"):
        root += base
    # A REST API takes its stage off the path, and links need it back.
    if (whole := request.get("path")) and whole != path and whole.endswith(path):
        return whole, unquote(whole.removesuffix(path)) + root
    return path, root


def _is_encoded(path: str) -> bool:
    """Whether a path may still be percent-encoded. HTTP APIs decode paths, though AWS does not promise to."""
    # Decoding marks bytes that are not UTF-8 with U+FFFD.
    return re.fullmatch(r"(?:[!-$&-~]|%[0-9A-Fa-f]{2})*", path) is not None and "\ufffd" not in unquote(path)


def _outside_route(event: Event, path: str, own_domain: bool) -> str | None:
    """What precedes the part of the path that the gateway's route matched; `None` if that does not show."""
    route = event.get("resource") or (event.get("routeKey") or "").partition(" ")[2]
    if not route.startswith("/") or (route == "/" and not own_domain):
        return None
    if "{" in route:
        values = event.get("pathParameters") or {}
        try:
            route = "/".join([values[p.strip("{+}")] if p[:1] == "{" else p for p in route.split("/")])
        except (KeyError, TypeError):  # Taken as empty, a missing value would make every path the root.
            return None
    for matched in (route.rstrip("/"), unquote(route).rstrip("/")):
        if path.endswith(matched):
            return path.removesuffix(matched)
    return None
