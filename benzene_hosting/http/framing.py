"""Finds where each request ends among a connection's bytes.

httptools parses all that it is given, without limit, and does not say how far it got. So the bytes are cut here
first. httptools still judges every one of them, and framing that the two might read differently is refused.
"""

import re

import httptools

from benzene import Result
from benzene_hosting.http.asgi import Refusal

#: One search finds all three headers. The match of `upgrade` has no groups.
_FRAMING = re.compile(rb"\n(?:(content-length|transfer-encoding):([^\r]*)|upgrade:)", re.IGNORECASE)
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r\n]*", re.IGNORECASE)
_LENGTH = re.compile(rb"[ \t]*0*(\d{1,19})[ \t]*")
_CHUNK_SIZE = re.compile(rb"([0-9a-fA-F]+)(?:;[^\r\n]*)?\r\n")
_TRAILERS = re.compile(rb"(?:[^\s:]+:[^\r\n]*\r\n)*\r\n")
_MALFORMED = Result.bad_request("The request is not valid HTTP/1.1.")


class RequestSplitter:
    """Add to `held`, then take a head, and the parts of its body while `in_body`. Either may raise `Refusal`."""

    def __init__(self, max_header_size: int) -> None:
        self.held = b""
        self.in_body = False
        self._limit = max_header_size
        self._chunked = False
        #: The bytes still to come of the body, or of its present chunk.
        self._left = 0

    def take_head(self) -> bytes:
        """The request line and headers, or nothing if they are not all here."""
        self.held = held = self.held.lstrip(b"\r\n")
        # httptools lets a request line that has no version end in a bare line feed.
        if (end := held.find(b"\n\r\n", 0, self._limit)) < 0:
            self._check_size(held)
            try:  # What is not HTTP at all, such as TLS, may never have a blank line.
                httptools.HttpRequestParser(None).feed_data(held)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                raise Refusal(400, _MALFORMED) from None
            return b""
        head, self.held = held[: end + 3], held[end + 3 :]
        if head.startswith((b"CONNECT", b"PRI")):  # Another protocol follows these.
            raise Refusal(400, _MALFORMED)
        framing = _FRAMING.findall(head)
        if framing and (b"", b"") in framing:
            # No upgrade is granted, yet httptools would read the body of such a request as the next request.
            head = _UPGRADE.sub(b"", head)
            framing = _FRAMING.findall(head)
        if framing:
            self._begin_body(framing)
        return head

    def _begin_body(self, framing: list[tuple[bytes, bytes]]) -> None:
        name, value = framing[0][0].lower(), framing[0][1]
        self._chunked = name == b"transfer-encoding" and value.strip(b" \t").lower() == b"chunked"
        length = _LENGTH.fullmatch(value) if name == b"content-length" else None
        if len(framing) > 1 or not (self._chunked or length):
            raise Refusal(400, _MALFORMED)
        self._left = int(length[1]) if length else 0
        self.in_body = self._chunked or self._left > 0

    def take_body(self) -> bytes:
        """As much of the body as is here."""
        held, end = self.held, self._left
        while self._chunked and end < len(held):
            if not (line := self._match(_CHUNK_SIZE, end, b"\n")):
                break
            if size := int(line[1], 16):
                end = line.end() + size + 2
            elif trailers := self._match(_TRAILERS, line.end(), b"\r\n\r\n"):
                # Trailers are dropped: uvicorn would add them to the headers, which a proxy has vouched for.
                self.held, self.in_body = held[trailers.end() :], False
                return held[: line.end()] + b"\r\n"
            else:
                break
        self.held, self._left = held[end:], max(end - len(held), 0)
        self.in_body = self._chunked or self._left > 0
        return held[:end]

    def _match(self, pattern: re.Pattern[bytes], start: int, ending: bytes) -> re.Match[bytes] | None:
        """`None` if more bytes are needed. Once `ending` has arrived, no match means a malformed request."""
        if not (match := pattern.match(self.held, start, start + self._limit)):
            if ending in self.held[start : start + self._limit]:
                raise Refusal(400, _MALFORMED)
            self._check_size(self.held[start:])
        return match

    def _check_size(self, unfinished: bytes) -> None:
        if len(unfinished) >= self._limit:
            raise Refusal(431, Result.bad_request(f"The headers are over the limit of {self._limit} bytes."))
