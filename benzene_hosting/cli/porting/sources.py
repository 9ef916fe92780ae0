"""Gets a document from a file, standard input or a running service."""

import re
import sys
from collections.abc import Mapping
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import Request, urlopen

from benzene.contract.hashes import Json
from benzene_hosting.cli.porting.document import DocumentError, parse

MAX_BYTES = 32 * 2**20
_TIMEOUT = 30
_ADDRESS = re.compile(r"(?P<scheme>https?://)|[\w.-]+:\d+(/|$)", re.IGNORECASE)
_CREDENTIALS = ' Pass credentials as -H "Authorization: Bearer ...".'
_HINTS = {401: _CREDENTIALS, 403: _CREDENTIALS, 404: " Give the document's full address."}


def load(source: str, headers: Mapping[str, str] | None = None) -> Json:
    """`source` is a path, `-`, or an address. An address with no path means its /benzene/spec."""
    name = source
    try:
        if address := _ADDRESS.match(source):
            name = re.sub(r"(?<=//).*@|[?#].*", "", source)  # These parts can hold credentials.
            data = _fetch(source if address["scheme"] else f"http://{source}", headers or {})
        elif source == "-":
            name, data = "Standard input", sys.stdin.buffer.read(MAX_BYTES + 1)
        else:
            with Path(source).open("rb") as file:
                data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise DocumentError(f"It is larger than {MAX_BYTES >> 20} MiB.")
        return parse(data)
    except DocumentError as error:
        raise DocumentError(f"{name}: {error}") from None
    except OSError as error:
        raise DocumentError(f"{name}: {error.strerror}.") from None


def _fetch(address: str, headers: Mapping[str, str]) -> bytes:
    try:
        url = urlsplit(address)
        _ = url.port  # This refuses a port past 65535, which a socket would wrap round to another.
        if "@" in url.netloc:
            raise DocumentError(f"The address holds a user name.{_CREDENTIALS}")
        request = Request(url._replace(path=url.path if url.path.strip("/") else "/benzene/spec").geturl())
        request.add_header("Accept", "application/json")
        for name, value in headers.items():
            request.add_unredirected_header(name, value)
        with urlopen(request, timeout=_TIMEOUT) as response:
            return bytes(response.read(MAX_BYTES + 1))
    except HTTPError as error:
        error.close()
        raise DocumentError(f"It answered HTTP {error.code}.{_HINTS.get(error.code, '')}") from None
    except OSError as error:
        raise DocumentError(f"It cannot be reached: {getattr(error, 'reason', error)}.") from None
    except (ValueError, HTTPException):  # Their messages quote the header or query, which may be secret.
        raise DocumentError("The address or a header is malformed, or the answer is not HTTP.") from None
