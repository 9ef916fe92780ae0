"""The secret that opens a console which has no role.

Coming from loopback proves too little: a proxy or tunnel on this machine need not say that it passes on a stranger.
"""

import os
import secrets
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import parse_qsl, quote

from benzene_hosting.http.asgi import AsgiScope, joined_header
from benzene_hosting.http.cookies import read_cookies, write_cookie

_COOKIE = "benzene-console"
_COOKIE_SECONDS = 30 * 24 * 3600


class ConsoleKey:
    """It is kept in a file of the user's, so that it is the same in every worker and after a reload."""

    def __init__(self) -> None:
        self.text = secrets.token_urlsafe()
        # With no home to write to, the key lasts for this process.
        with suppress(OSError, RuntimeError, UnicodeError):
            state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
            self.text = _read_or_create(state / "benzene" / "console-key", self.text) or self.text

    def is_in(self, scope: AsgiScope) -> bool:
        """Whether a request has it, in the link that was logged or in the cookie that the link sets."""
        cookies = read_cookies(joined_header(scope, "cookie", b";"))
        query = dict(parse_qsl(scope.get("query_string", b"").decode("latin-1")))
        given = query.get("key", ""), cookies.get(_COOKIE, "")
        return any(secrets.compare_digest(each.encode(), self.text.encode()) for each in given)

    def cookie(self, path: str) -> bytes:
        """It is not `Secure`, since Safari would drop it on `http://localhost`."""
        below = quote(path.rstrip("/") or "/")
        return write_cookie(
            _COOKIE, self.text, _COOKIE_SECONDS, None, below, None, False, True, "lax"
        ).encode()


def _read_or_create(path: Path, text: str) -> str:
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        # Only its owner can read a temporary file. Of workers that start at once, the first to link it wins.
        with NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            draft.write(text)
            draft.flush()
            os.link(draft.name, path)
    return path.read_text("utf-8-sig").strip()
