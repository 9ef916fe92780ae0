"""Checks the settings that only the server reads, and puts them in uvicorn's and OpenSSL's terms."""

import ipaddress
import re
import ssl
from collections.abc import Iterator
from typing import Any

from benzene import StartupError
from benzene.errors import Problems
from benzene_hosting.http.settings import HttpSettings

#: The setting for each argument of `uvicorn.Config` that has one.
_SETTING_FOR = {
    "ssl_certfile": "certificate_file",
    "ssl_keyfile": "key_file",
    "ssl_keyfile_password": "key_password",
    "ssl_ca_certs": "client_ca_file",
    "ssl_cert_reqs": "client_ca_file",
    "root_path": "root_path",
    "forwarded_allow_ips": "trusted_proxies",
    "proxy_headers": "trusted_proxies",
    "timeout_keep_alive": "keep_alive",
    "h11_max_incomplete_event_size": "max_header_size",
    "limit_concurrency": "max_in_flight",
    "access_log": "access_log",
}
#: Segments that need no escape, and that a client would not resolve away.
_ROOT_PATH = re.compile(r"(/(?!\.\.?(/|$))[\w.~!$&'()*+,;=:@-]+)*/?", re.ASCII)


def uvicorn_arguments(http: HttpSettings) -> dict[str, Any]:
    if http.key_file or http.key_password or http.client_ca_file:
        http.require("certificate_file")
    Problems(_problems(http)).check()
    return {
        "http": "httptools",
        "ws": "none",
        "lifespan": "off",
        "interface": "asgi3",
        "log_config": None,
        "access_log": http.access_log,
        "server_header": False,
        "root_path": http.root_path.rstrip("/"),
        "proxy_headers": http.trusted_proxies != [],
        "forwarded_allow_ips": http.trusted_proxies,
        # `Connection` closes idle ones. uvicorn's timer cannot be turned off, so it is set to come later.
        "timeout_keep_alive": 2 * (http.keep_alive + http.stall_timeout),
    }


def _problems(http: HttpSettings) -> Iterator[str]:
    for name in http.uvicorn:
        setting = _SETTING_FOR.get(name.lower())
        advice = f"Set {http.section}:{setting}" if setting else "Run asgi_app under a uvicorn of your own"
        yield f"{http.section}:uvicorn:{name} is not a setting. {advice} instead."
    if not _ROOT_PATH.fullmatch(http.root_path):
        yield f"{http.section}:root_path must be a path that needs no escapes, such as /shop."
    for proxy in [] if http.trusted_proxies == ["*"] else http.trusted_proxies or []:
        try:
            ipaddress.ip_network(proxy)  # uvicorn would ignore it in silence.
        except ValueError:
            yield (
                f"{http.section}:trusted_proxies has {proxy!r}. "
                "List addresses and networks, such as 10.0.0.0/8, or give * alone."
            )


def tls_context(http: HttpSettings) -> ssl.SSLContext | None:
    if not http.certificate_file:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    # With no password at all, OpenSSL would ask for one on the terminal.
    password = http.key_password or ""
    try:
        settings = "certificate_file, key_file or key_password"
        context.load_cert_chain(http.certificate_file, http.key_file or None, password)
        if http.client_ca_file:
            settings = "client_ca_file"
            context.load_verify_locations(http.client_ca_file)
            context.verify_mode = ssl.CERT_REQUIRED
    except (OSError, ValueError) as error:
        wanted = (
            "the files must be PEM, and the key must be the certificate's, with its password if it has one"
        )
        reason = wanted if isinstance(error, ssl.SSLError) else getattr(error, "strerror", error)
        raise StartupError(f"{http.section}:{settings} cannot be used: {reason}.") from None
    return context
