"""How everything here reaches Pub/Sub, and names what is in it."""

import asyncio
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Final, Literal

from benzene import StartupError
from benzene_hosting.host import Host

if TYPE_CHECKING:
    from benzene_hosting.gcp.client import Client

SDK: Final = "google.pubsub_v1"
#: The key that an application registers its own credentials under.
CREDENTIALS: Final = "google.auth.credentials.Credentials"


@dataclass(kw_only=True, repr=False, eq=False)
class Connection:
    """The connection settings of every Pub/Sub part."""

    #: The project's id, and not its number, for a topic or subscription that is not named in full. By
    #: default, `GOOGLE_CLOUD_PROJECT`, which Cloud Run does not set.
    project: str = ""
    #: A regional endpoint, such as `europe-west2-pubsub.googleapis.com`, keeps an ordering key's messages in
    #: one region, as their order needs.
    endpoint: str = "pubsub.googleapis.com"
    #: `host:port` of an emulator, which is reached with no TLS and no credentials. By default,
    #: `PUBSUB_EMULATOR_HOST`.
    emulator_host: str = ""

    def full_name(self, host: Host, setting: str, kind: Literal["topics", "subscriptions"], name: str) -> str:
        """The full name of a topic or subscription."""
        if "/" not in (name := name.strip()):
            if not (project := self.project or host.config.get("GOOGLE_CLOUD_PROJECT")):
                raise StartupError(
                    f"{setting} names no project. Write projects/<project>/{kind}/{name}, "
                    "or set `project` beside it, or GOOGLE_CLOUD_PROJECT."
                )
            name = f"projects/{str(project).strip()}/{kind}/{name}"
        if not re.fullmatch(rf"projects/[^/\s]+/{kind}/[^/\s]+", name):
            raise StartupError(f"{setting} must be an id, or of the form projects/<project>/{kind}/<id>.")
        return name

    async def open_client(self, host: Host) -> "Client":
        """A new client, which the caller closes."""
        import google.auth
        from google.auth.credentials import Credentials

        from benzene_hosting.gcp.client import Client

        if emulator := self.emulator_host or host.config.get("PUBSUB_EMULATOR_HOST"):
            return Client(emulator.strip(), None)
        if Credentials in host.services:
            return Client(self.endpoint, await host.get(Credentials))
        credentials, _ = await asyncio.to_thread(google.auth.default)  # It may ask a metadata server.
        return Client(self.endpoint, credentials)
