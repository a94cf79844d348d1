"""Keeps the calls of one episode of a user's application on one pair.

An episode's URL holds a signed token, so any server of the workspace can answer its calls, also
after a restart, and no caller can name a pair of their own choice.
"""

import hmac
import time
from dataclasses import dataclass

from pawl.core.digests import canonical

PREFIX = "episode_"
SECONDS = 3600
"""Seconds for which an episode's `base_url` works, and so for which a pair that is no longer live
may answer."""


@dataclass(frozen=True)
class OpenEpisode:
    """Says which pair answers an episode's calls."""

    id: str
    pair: str
    recorded: bool
    """False: its caller sent `store: false`."""

    def token(self, secret: bytes, key: str) -> str:
        """Returns what stands for the episode in its URL. It is valid only with this API key."""
        text = f"{self.id}-{self.pair}-{self.recorded:d}-{int(time.time() + SECONDS)}"
        return f"{text}-{_signature(text, secret, key)}"


def read_token(token: str, secret: bytes, key: str) -> OpenEpisode | None:
    """Returns a token's episode, or None if it has expired or was not made for this key."""
    text, _, signature = token.rpartition("-")
    if not (token.isascii() and hmac.compare_digest(signature, _signature(text, secret, key))):
        return None
    name, pair, recorded, expires = text.split("-")
    return OpenEpisode(name, pair, recorded == "1") if time.time() < int(expires) else None


def _signature(text: str, secret: bytes, key: str) -> str:
    return hmac.digest(secret, canonical(["episode", key, text]), "sha256").hex()[:32]
