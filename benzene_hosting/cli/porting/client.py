"""A typed client, as one module that needs only pydantic and `benzene`."""

from benzene.contract.hashes import Json
from benzene_hosting.cli.porting.document import topic_of
from benzene_hosting.cli.porting.models import MODEL_IMPORTS, Models
from benzene_hosting.cli.porting.names import TYPE_NAMES, Names, pascal, snake
from benzene_hosting.cli.porting.tools import tidy


def client_source(document: Json) -> str:
    """`document` is a projection, whose `contractHash` the client carries."""
    name = pascal(document["service"], "Service") + "Client"
    models = Models(document, "requests", "events", reserved=[name], rules=False)
    names = Names({*TYPE_NAMES, "object", "returns_a_coroutine"})
    methods = [_method(entry, models, names) for entry in document["requests"]]
    return tidy(f'''"""Written by `benzene client`. To change it, run that again."""

{MODEL_IMPORTS}{models.imports}
from collections.abc import Coroutine, Mapping
from benzene import MessageSender, Result
from benzene.outbound import returns_a_coroutine

CONTRACT_HASH = {document["contractHash"]!r}

{models.source}

class {name}:
    """Register it with `services.add_scoped({name})`, and give its topics an outbound route."""

    def __init__(self, sender: MessageSender) -> None:
        self._sender = sender
{"".join(methods)}''')


def _method(entry: Json, models: Models, names: Names) -> str:
    topic, response = topic_of(entry), models.type_of(entry, "response")
    version = f"version={topic.version!r}, " if topic.version else ""
    reading = {"None": "response_type=type(None), ", "Any": ""}.get(response, f"response_type={response}, ")
    # Not `async def`, so that the sender knows of a call that is never awaited.
    return f"""
    @returns_a_coroutine
    def {names.claim(snake(" ".join(topic), "send"))}(
        self, request: {models.type_of(entry, "request")}, headers: Mapping[str, str] | None = None, *,
        key: str | None = None, message_id: str | None = None, timeout: float | None = None
    ) -> Coroutine[object, object, Result[{response}]]:
        return self._sender.send(
            {topic.id!r}, request, headers, {version}{reading}key=key, message_id=message_id, timeout=timeout
        )
"""
