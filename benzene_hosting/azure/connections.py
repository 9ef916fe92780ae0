"""How everything here reaches Azure: by connection string, or by address with a credential from the container."""

import re
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from benzene import StartupError
from benzene_hosting.configuration import missing_setting
from benzene_hosting.host import Host
from benzene_hosting.oneway import DeadLetterRefused
from benzene_hosting.parts import if_imported

C = TypeVar("C")


class TokenCredential(Protocol):
    """The key to register an async Azure credential under. A Startup can name it with no SDK installed."""

    async def get_token(self, *scopes: str, **options: Any) -> Any: ...


@dataclass(kw_only=True, repr=False, eq=False)
class Connection:
    """A part's connection settings. Call `verify` in `bind`, and `client` once the host runs."""

    #: Required, unless `address` is set.
    connection_string: str = ""
    #: A namespace's host name (`name.servicebus.windows.net`) or an account's URL, in place of
    #: `connection_string`. It needs a registered credential.
    address: str = ""
    #: More arguments for the SDK's client, such as `transport_type` or `http_proxy` on Service Bus and Event Hubs.
    client_options: dict[str, Any] = field(default_factory=dict)

    def verify(self, host: Host, section: str) -> None:
        if self.connection_string and self.address:
            raise StartupError(f"{section} has both connection_string and address. Keep one.")
        if self.address:
            if not has_credential(host):
                raise StartupError(
                    f"{section}:address needs a credential. Register an async one: "
                    "services.add_singleton(TokenCredential, ...), with the key from benzene_hosting.azure."
                )
        elif not self.connection_string:
            raise StartupError(
                f"{missing_setting(f'{section}:connection_string')} Or set address, and register a TokenCredential."
            )
        elif not all("=" in part for part in self._connection_string.split(";")):
            raise StartupError(
                f"{section}:connection_string is not of the form Name=value;Name=value. "
                "A host name or URL alone belongs in address."
            )

    def verify_for_dead_letters(self, host: Host, section: str) -> None:
        """A trigger's connection is otherwise the platform's business, so it is not verified at start-up."""
        try:
            self.verify(host, section)
        except StartupError as error:
            raise DeadLetterRefused(*error.problems) from None

    async def client(self, host: Host, kind: type[C], **arguments: Any) -> C:
        """An SDK client of this class, not yet opened. The caller closes it."""
        sdk: Any = kind
        arguments |= self.client_options
        if self.address:
            credential = await host.get(_credential_key(host))
            made: C = sdk(self.address.strip(), credential=credential, **arguments)
        else:
            made = sdk.from_connection_string(self._connection_string, **arguments)
        return made

    @property
    def endpoint(self) -> str:
        return endpoint_of(self.address or self.connection_string)

    @property
    def _connection_string(self) -> str:
        return self.connection_string.strip().rstrip(";")


def endpoint_of(connection: str) -> str:
    """The host that an address or connection string leads to, the same however it is spelt."""
    address = re.split(r"(?:^|;)\s*(?:account)?endpoint=", connection.lower())[-1].partition(";")[0]
    return address.rpartition("://")[2].strip().partition("/")[0].removesuffix(":443")


def has_credential(host: Host) -> bool:
    return _credential_key(host) in host.services


def _credential_key(host: Host) -> Any:
    # A Startup that uses the SDK's own protocol as the key has imported it.
    sdk = if_imported("azure.core.credentials_async")
    return sdk.AsyncTokenCredential if sdk and sdk.AsyncTokenCredential in host.services else TokenCredential
