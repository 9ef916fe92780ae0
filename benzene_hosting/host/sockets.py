"""Listening sockets."""

import os
import socket

from benzene import StartupError
from benzene_hosting.configuration import variable_name

BACKLOG = 2048


def listen(address: str, port: int, setting: str, shared: bool) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    try:
        sock = socket.create_server((address, port), family=family, backlog=BACKLOG, reuse_port=shared)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise StartupError(
            f"Cannot listen on {address}:{port}: {reason}. Choose another port with {variable_name(setting)}."
        ) from None
    # Connections inherit this. asyncio sets it only on sockets that it made, and replies would lag 40 ms.
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock
