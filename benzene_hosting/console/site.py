"""Serves the console's pages, and their actions."""

import asyncio
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import parse_qsl, quote

from benzene import Result
from benzene.logs import log
from benzene_hosting.console.access import Access
from benzene_hosting.console.blocks import PAGE_SIZE, ConsolePage, Note, Visit
from benzene_hosting.console.html import Document, query_of
from benzene_hosting.describe.masking import in_a_line
from benzene_hosting.host import Host
from benzene_hosting.http.asgi import AsgiScope, Receive, Refusal, Send, respond

_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; style-src 'self'; img-src data:; form-action 'self'; frame-ancestors 'none'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]
_HTML = (b"content-type", b"text/html; charset=utf-8")
#: In seconds. A look at a broker's dead letters can take several.
_TIMEOUT = 60


class Site:
    def __init__(self, host: Host, access: Access, pages: Sequence[ConsolePage]) -> None:
        self._host, self._access, self._pages = host, access, pages

    async def serve(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        visitor = await self._access.admit(scope)
        name = scope["path"].rstrip("/").rpartition("/")[2].lower()
        if name == "console.css":
            style = Path(__file__).with_name(name).read_bytes()
            return await respond(scope, send, 200, [*_HEADERS, (b"content-type", b"text/css")], style)
        if (page := next((each for each in self._pages if each.name == name), None)) is None:
            raise Refusal(404, Result.not_found("The console has no such page."))
        query = dict(_fields(scope.get("query_string", b"")))
        outcome = query.pop("done", ""), query.pop("of", "")
        visit = Visit(self._host, query)
        document, code = Document(visit, page, self._pages), 200
        try:
            if scope["method"] != "POST":
                await _show(document, page, visit, *outcome)
            elif after := await _act(document, page, visit, _fields((await receive())["body"]), visitor):
                return await respond(scope, send, 303, [*_HEADERS, (b"location", after.encode())], b"")
        except Refusal:
            raise
        except Exception as error:
            log.error("A page of the console failed", page=page.name, exc_info=error)
            maybe = " Some of it may have been done." * (scope["method"] == "POST")
            document.add(Note(f"This failed: {in_a_line(error)}.{maybe}", "bad"))
            code = 503
        return await respond(scope, send, code, [*_HEADERS, _HTML], document.written())

    async def lead_in(self, scope: AsgiScope, receive: Receive, send: Send) -> None:
        await self._access.admit(scope)
        folder = "" if scope["path"].endswith("/") else f"./{quote(scope['path'].rpartition('/')[2])}/"
        location = (b"location", (folder + self._pages[0].name).encode())
        await respond(scope, send, 303, [*_HEADERS, *self._access.cookies_for(scope), location], b"")


async def _show(document: Document, page: ConsolePage, visit: Visit, done: str, of: str) -> None:
    if done.isdecimal() and of.isdecimal():  # Only numbers, or a link could put words in the console's mouth.
        rest = "" if done == of else " The others were not found."
        document.add(Note(f"Done for {done} of {of}.{rest}", "warning" if rest else "good"))
    async with asyncio.timeout(_TIMEOUT):
        blocks = await page.show(visit)
    for block in blocks:
        document.add(block)


async def _act(
    document: Document, page: ConsolePage, visit: Visit, fields: list[tuple[str, str]], visitor: str
) -> str | None:
    """Returns the address to redirect to, or None if the document is to be shown."""
    form, ids = dict(fields), list(dict.fromkeys(value for name, value in fields if name == "id"))
    action = next((each for each in page.actions if each.name == form.get("action")), None)
    if action is None or page.act is None:
        raise Refusal(400, Result.bad_request("The page has no such action."))
    if not ids:
        document.add(Note("Nothing was chosen.", "warning"))
        await _show(document, page, visit, "", "")
        return None
    if action.question and "confirmed" not in form:
        document.ask(action, ids)
        return None
    log.info(
        "An action was asked for in the console",
        action=action.name,
        on=dict(visit.query),
        ids=ids,
        by=visitor,
    )
    done = await page.act(visit, action.name, ids)
    kept = {name: value for name, value in visit.query.items() if name != "id"}
    return page.name + query_of({**kept, "done": str(done), "of": str(len(ids))})


def _fields(data: bytes) -> list[tuple[str, str]]:
    try:
        return parse_qsl(data.decode(), max_num_fields=10 * PAGE_SIZE)
    except ValueError:
        raise Refusal(400, Result.bad_request("The query or form is malformed, or too long.")) from None
