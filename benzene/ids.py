"""Identifiers, as a service."""

import os


class IdGenerator:
    """Names invocations and outgoing messages."""

    def new_id(self) -> str:
        """Text that no other call gives, in any process: receivers drop a message whose id they have seen."""
        # A generator in the process would be quicker, but copies of one snapshot would repeat its ids.
        return os.urandom(16).hex()
