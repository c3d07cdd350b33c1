"""Requests to the one address that the user named, with no secret in anything that they raise."""

import base64
import json
import os
import re
import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from gpuplan.core.errors import InputError
from gpuplan.core.servers import checked_header, quoted, web_address
from gpuplan.core.units import duration
from gpuplan.readers.prometheus.reply import ReplyError

_TOKEN, _USER, _PASSWORD = (f"GPUPLAN_PROMETHEUS_{name}" for name in ("TOKEN", "USER", "PASSWORD"))
_WAITS_S = (0.5, 1.0, 2.0)  # before each further try
_LONGEST_WAIT_S = 60.0
_CONNECT_S = 10.0
_LARGEST_REPLY_BYTES = 32 << 20
_TOO_MUCH = re.compile(r"too many (samples|points|chunks)|exceeded.* (max|limit)|exceeds the limit")
_TOO_SLOW = re.compile(r"timeout|timed out|deadline exceeded")
_CHECK_ADDRESS = "give the address that comes before /api/v1, like http://localhost:9090"


class TooMuchError(InputError):
    """A shorter span may still be answered."""


class _PassingError(Exception):
    def __init__(self, cause: str, fix: str, wait_s: float = 0.0, slow: bool = False) -> None:
        self.cause, self.fix, self.wait_s, self.slow = cause, fix, wait_s, slow


class Client:
    def __init__(self, url: str, tenant: str | None, ca_file: Path | None, timeout_s: float):
        parts = _parsed(url.strip())
        self.address = str(parts.copy_with(userinfo=b"")).rstrip("/")
        headers, self._secrets = _credentials(parts)
        if tenant is not None:
            headers["X-Scope-OrgID"] = checked_header("--tenant", tenant)
        try:
            trust = ssl.create_default_context(cafile=ca_file)
        except (OSError, ValueError):
            raise InputError(f"--ca-file: {ca_file} has no certificate; name a PEM file") from None
        self._timeout_s, self._failures = timeout_s, 0
        timeout = httpx.Timeout(timeout_s, connect=min(timeout_s, _CONNECT_S))
        # The environment could name a proxy, or add a login from .netrc.
        self.http = httpx.Client(headers=headers, verify=trust, timeout=timeout, trust_env=False)

    def safe(self, text: str) -> str:
        """The server's words, which may echo a credential, made fit for a message."""
        return quoted(text, self._secrets)

    def get(self, path: str, parameters: dict[str, str], can_ask_less: bool) -> dict[str, Any]:
        """Failures in a row are counted across calls, so that a dead server gets few tries."""
        while True:
            try:
                reply = self._reply(*self._fetch(f"{self.address}/api/v1/{path}", parameters))
            except _PassingError as fault:
                self._failures += 1
                if self._failures > len(_WAITS_S):
                    message = f"{fault.cause}, in {self._failures} tries; {fault.fix}"
                    raise InputError(message) from None
                time.sleep(max(_WAITS_S[self._failures - 1], fault.wait_s))
                if fault.slow and can_ask_less:
                    raise TooMuchError(fault.cause) from None
            else:
                self._failures = 0
                return reply

    def _fetch(self, url: str, parameters: dict[str, str]) -> tuple[httpx.Response, bytes]:
        deadline_s, body = time.monotonic() + self._timeout_s, bytearray()
        try:
            with self.http.stream("GET", url, params=parameters) as response:
                for piece in response.iter_bytes():
                    body += piece
                    if len(body) > _LARGEST_REPLY_BYTES:
                        raise TooMuchError("the reply is too large; narrow it with --selector")
                    if time.monotonic() > deadline_s:
                        raise httpx.ReadTimeout("the reply trickles")
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            cause = f"cannot connect ({self.safe(str(error))})"
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                raise InputError(f"{cause}; name its authority with --ca-file") from None
            raise _PassingError(cause, "check the address, and that the server is up") from None
        except httpx.TimeoutException:
            cause = f"no answer within {duration(self._timeout_s)}"
            raise _PassingError(cause, "check the server, or raise --timeout", slow=True) from None
        except (httpx.InvalidURL, UnicodeError):
            raise InputError("the address or selector cannot be sent; check both") from None
        except httpx.HTTPError as error:
            cause = f"the reply was cut short or damaged ({type(error).__name__})"
            raise _PassingError(cause, "check the server and any proxy before it") from None
        return response, bytes(body).strip()

    def _reply(self, response: httpx.Response, body: bytes) -> dict[str, Any]:
        reply: dict[str, Any] = {}
        with suppress(ValueError, RecursionError):
            reply = json.loads(body) if body.startswith(b"{") else {}
        if response.is_success and reply.get("status") != "error":
            if reply:
                return reply
            if body.startswith(b"{"):
                raise _PassingError("the reply's JSON was cut short or damaged", "check the server")
            raise ReplyError(f"the reply is not Prometheus's JSON; {_CHECK_ADDRESS}")
        text = "" if body.startswith(b"<") else body.decode(errors="replace")
        reason = self.safe(str(reply.get("error") or text or "no reason is given"))
        status = response.status_code
        cause = f"HTTP {status} ({reason})"
        if 300 <= status < 400:
            raise InputError(
                f"HTTP {status} redirects elsewhere, which is not followed; give the final "
                f"address, or if that is a login page, set {_TOKEN}"
            )
        if status in (401, 403):
            raise ReplyError(f"{cause}; check {_TOKEN}, or {_USER} and {_PASSWORD}, and --tenant")
        if status != 429 and _TOO_MUCH.search(reason):
            raise TooMuchError(f"{cause}; narrow it with --selector")
        said_slow = status not in (400, 429) and _TOO_SLOW.search(text)
        if said_slow or status in (408, 504, 524):
            raise _PassingError(cause, "check the server, or narrow it with --selector", slow=True)
        if status == 429 or (status >= 500 and status != 501):
            asked = response.headers.get("Retry-After", "")
            wait_s = float(asked) if re.fullmatch(r"[0-9]{1,9}", asked) else 0.0
            if wait_s > _LONGEST_WAIT_S:
                raise InputError(f"{cause}; try again in {duration(wait_s)}, as the server asks")
            raise _PassingError(cause, "try again later", wait_s)
        raise ReplyError(f"{cause}; {_CHECK_ADDRESS if status == 404 else 'check --selector'}")


def _parsed(address: str) -> httpx.URL:
    """A bad address is not echoed, since it may hold a login."""
    url = web_address(re.sub(r"(?<!/)/(api/v1(/query(_range)?)?|graph|query)/*$", "", address))
    if url is not None and not re.search("[?#]", address) and "@" not in url.path:
        return url
    raise InputError(
        "the address is not understood; write it like http://localhost:9090, with nothing "
        f"after a ? or #, and put any login in {_USER} and {_PASSWORD}"
    )


def _credentials(url: httpx.URL) -> tuple[dict[str, str], list[str]]:
    """The headers to send, and the texts to hide."""
    token, user, password = (os.environ.get(name, "") for name in (_TOKEN, _USER, _PASSWORD))
    if url.userinfo:
        user, password = url.username, url.password or password
    elif password and not user:
        raise InputError(f"{_PASSWORD} is set without {_USER}; set both")
    if token := token.strip().removeprefix("Bearer "):
        if user or password:
            raise InputError(f"both {_TOKEN} and a login are given; keep one")
        return {"Authorization": f"Bearer {checked_header(_TOKEN, token)}"}, [token]
    if not user and not password:
        return {}, []
    encoded = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
    secrets = sorted(filter(None, [encoded, password, user]), key=len, reverse=True)
    return {"Authorization": f"Basic {encoded}"}, secrets
