"""Making librdkafka's clients, with their lines in our log and their secrets kept out of it."""

import logging
import re
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from confluent_kafka import KafkaException

from benzene import StartupError
from benzene.logs import log
from benzene_hosting.parts import Part

C = TypeVar("C")

_SECRET = re.compile(r"password|passphrase|secret|key\.pem|jaas|oauthbearer\.(config|extensions)$")
_NO_SUCH_SETTING = "benzene.end.of.settings"
#: A repeated log line is suppressed for this many seconds. Lines that differ only in timings are repeats.
_QUIET_TIME = 30
_TIMINGS = re.compile(r"\d+ ?ms|, \d+ identical error\(s\) suppressed")
_REMEMBERED_LINES = 200


class ClientLog:
    """Takes the place of the `logging.Logger` that confluent-kafka expects."""

    def __init__(self, owner: Part, settings: Mapping[str, Any], mute: str = "") -> None:
        self._owner = repr(owner)
        self._mute = mute
        secrets = (str(value) for name, value in settings.items() if value and _SECRET.search(name))
        self._secrets = sorted(secrets, key=len, reverse=True)
        #: When each kind of line was last logged, and how many like it have come since.
        self._recent: dict[str, tuple[float, int]] = {}

    def redact(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text

    def log(self, level: int, template: str, facility: str, client: str, text: str) -> None:
        if facility == self._mute:
            return
        details: dict[str, Any] = {"logger": "librdkafka", "facility": facility, "part": self._owner}
        if level > logging.DEBUG:
            kind, now = _TIMINGS.sub("", text), time.monotonic()
            logged_at, repeats = self._recent.pop(kind, (-_QUIET_TIME, 0))
            if now - logged_at < _QUIET_TIME:
                self._recent[kind] = logged_at, repeats + 1
                return
            self._recent[kind] = now, 0
            if len(self._recent) > _REMEMBERED_LINES:
                del self._recent[next(iter(self._recent))]
            if repeats:
                details["repeats"] = repeats
        log.log(level, self.redact(text), **details)


def open_client(
    kind: Callable[[dict[str, Any]], C], owner: Part, settings: Mapping[str, Any], mute: str = ""
) -> C:
    """Make a client, which may block on certificates or an OAuth token. `mute` is a log facility to drop."""
    logger = ClientLog(owner, settings, mute)
    try:
        return kind({"logger": logger, **settings})
    except KafkaException as error:
        reason = error.args[0].str()
    except (TypeError, ValueError) as error:
        reason = str(error)
    # Raised out here, so that the original and its unredacted text are not chained to it.
    raise StartupError(f"librdkafka refuses {owner.section}:client_settings: {logger.redact(reason)}")


def check_settings(
    kind: Callable[[dict[str, Any]], object], owner: Part, settings: Mapping[str, Any]
) -> None:
    """Have librdkafka validate every setting. A last, unknown one stops it before it would connect."""
    try:
        open_client(kind, owner, {**settings, _NO_SUCH_SETTING: ""})
    except StartupError as error:
        if _NO_SUCH_SETTING not in str(error):
            raise
