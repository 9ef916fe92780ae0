"""Envelopes and embedded headers, against the standard library's reading of the same JSON."""

import json
import random
from decimal import Decimal

from benzene import Context, HeaderNames, Topic
from benzene_hosting.oneway import embed_headers, open_envelope

ENVELOPE = r'{"topic":"a:b","headers":{"Tenant":"é"},"Body":"{\"n\":1.10}"}'
PAYLOAD = r'{"n":1.10,"large":12345678901234567890.1e3,"in":{"text":"a\"\u00e9"},"meta":[]}'


def mutations(text):
    """Each with its members, or `None` if it is no JSON object."""
    rng = random.Random(1)
    for _ in range(3000):
        at = rng.randrange(len(text))
        changed = (
            text[:at] + rng.choice(["", "null", '"x":1,', *'{}[],:"\\ 0é']) + text[at + rng.randrange(3) :]
        )
        try:
            document = json.loads(changed, parse_float=Decimal)
        except ValueError:
            document = None
        yield changed.encode(), document if isinstance(document, dict) else None


def test_a_body_opens_only_if_it_is_an_envelope_and_then_loses_nothing():
    opened = 0
    for body, document in mutations(ENVELOPE):
        inner = open_envelope(Context(Topic(""), body, {"outer": "1"}), HeaderNames())
        if inner is not None:
            opened += 1
            members = {name.lower(): value for name, value in document.items()}
            headers = {name.lower(): value for name, value in members["headers"].items()}
            assert (inner.topic.id, inner.body) == (members["topic"], members["body"].encode())
            assert dict(inner.headers) == {"outer": "1"} | headers
    assert opened > 100


def test_embedding_headers_keeps_every_other_member_exactly():
    for body, document in mutations(PAYLOAD):
        if document is not None:
            embedded = json.loads(embed_headers(body, "meta", {"a": "é"}), parse_float=Decimal)
            assert embedded == document | {"meta": {"a": "é"}}
