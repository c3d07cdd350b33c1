"""What every client of a user's server checks before it sends, and hides before it prints."""

import re
from collections.abc import Iterable
from contextlib import suppress

import httpx

from gpuplan.core.errors import InputError


def web_address(text: str) -> httpx.URL | None:
    with suppress(ValueError, httpx.InvalidURL):
        url = httpx.URL(text)
        if url.scheme in ("http", "https") and url.host and 0 <= (url.port or 0) < 1 << 16:
            return url
    return None


def checked_header(source: str, value: str) -> str:
    if not re.fullmatch(r"[!-~]+", value):
        raise InputError(f"{source}: must be ASCII with no spaces or line breaks; copy it again")
    return value


def quoted(words: str, secrets: Iterable[str]) -> str:
    """The server's words, which may echo a secret, made fit to show and to save."""
    for secret in secrets:
        words = words.replace(secret, "***")
    words = "".join(filter(str.isprintable, " ".join(words.split())))
    return words if len(words) <= 300 else words[:297] + "..."
