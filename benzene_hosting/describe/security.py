"""Reads off a host how its HTTP callers sign in, and who may call what."""

from collections.abc import Sequence

from benzene.contract.hashes import Json
from benzene.contract.security import Scopes
from benzene.contract.views import free_id
from benzene_hosting.host import Host
from benzene_hosting.parts import CallerCheck, Mount
from benzene_hosting.parts.access import Requirement


def security_schemes(host: Host, callers: CallerCheck) -> Json:
    """Those of the authenticators that count on routes, named as their sections are."""
    # A host that is only described has mounts, but has not combined them into entry points.
    alone = [(mount,) for mount in host.find_parts(Mount)]
    ours = [mounts for mounts in (*alone, *host.entry_points) if mounts and mounts[-1].transport == "http"]
    counting = (each for mounts in ours or [()] for each in callers.authenticators(mounts))
    schemes: Json = {}
    for authenticator in dict.fromkeys(counting):
        if (scheme := authenticator.security_scheme()) and scheme not in schemes.values():
            schemes[free_id(authenticator.section.removeprefix("benzene:"), schemes)] = scheme
    return schemes


def scopes_of(requirements: Sequence[Requirement] | None) -> Scopes:
    return None if requirements is None else [each.scopes for each in requirements if each.scopes]
