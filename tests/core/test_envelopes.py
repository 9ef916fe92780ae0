import json
import random

from benzene import MediaFormat, Result, XmlFormat
from benzene_hosting.testing import TestHost
from tests.support import startup

VALUES = [
    None,
    1,
    [],
    {},
    "",
    "1",
    "2",
    " 1",
    "\ud800",
    "[",
    "a@1",
    "application/xml",
    "text/xml;q=0.",
    "<a/>",
]
HEADERS = ["benzene-version", "accept", "content-type", "traceparent", "\ud800"]


async def test_any_envelope_is_refused_or_served_by_the_version_that_it_names():
    def handler_of(version):
        async def handle(request: dict) -> Result[str]:
            return Result.ok(f"served({version})")

        return handle

    def configure(app):
        for version in ("", "1"):
            app.add_handler(handler_of(version), topic="a", version=version)

    pick, statuses = random.Random(0).choice, set()
    application = startup(configure, lambda services: services.add_singleton(MediaFormat, XmlFormat))
    async with TestHost(application) as host:
        for _ in range(2000):
            headers = {pick(HEADERS): pick(VALUES) for _ in range(pick([0, 1, 2]))}
            envelope = {"topic": "a", "headers": headers, "body": "{}"}
            envelope[pick(["topic", "body", "other"])] = pick(VALUES)
            reply = await host.envelope(envelope)
            json.dumps(reply, ensure_ascii=False).encode()  # Raises if a lone surrogate was echoed.
            statuses.add(reply["statusCode"])
            if reply["isSuccessful"]:
                assert f"served({headers.get('benzene-version') or ''})" in reply["body"]
    assert statuses == {"ok", "bad-request", "not-found", "validation-error"}
