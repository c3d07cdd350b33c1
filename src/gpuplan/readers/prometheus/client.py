"""Requests to the one address that the user named, with no secret in anything that they raise."""

import base64
import json
import os
import re
import ssl
import time
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import httpx

from gpuplan.core.errors import InputError
from gpuplan.core.units import duration
from gpuplan.readers.prometheus.reply import ReplyError, error_of

_TOKEN, _USER, _PASSWORD = (f"GPUPLAN_PROMETHEUS_{name}" for name in ("TOKEN", "USER", "PASSWORD"))
_WAITS_S = (0.5, 1.0, 2.0)  # before each further try
_LONGEST_WAIT_S = 60.0
_LARGEST_REPLY_BYTES = 32 << 20
_TOO_MUCH = re.compile(r"too many (samples|points|chunks)|exceeded.* (max|limit)|exceeds the limit")
_CHECK_ADDRESS = "give the address that comes before /api/v1, like http://localhost:9090"


class TooMuchError(InputError):
    """A shorter span may still be answered."""


class _PassingError(Exception):
    def __init__(self, cause: str, fix: str, wait_s: float = 0.0) -> None:
        self.cause, self.fix, self.wait_s = cause, fix, wait_s


class Client:
    def __init__(self, url: str, tenant: str | None, ca_file: Path | None, timeout_s: float):
        self.address, login = _split(url)
        headers, self._secrets = _credentials(login)
        if tenant is not None:
            headers["X-Scope-OrgID"] = _header("--tenant", tenant)
        self._timeout_s = timeout_s
        # The environment could name a proxy, or add a login from .netrc.
        self._http = httpx.Client(
            headers=headers,
            verify=_trust(ca_file),
            timeout=timeout_s,
            follow_redirects=False,
            trust_env=False,
        )

    def close(self) -> None:
        self._http.close()

    def safe(self, text: str) -> str:
        """The server's words, which may echo a credential, made fit for a message."""
        for secret in self._secrets:
            text = text.replace(secret, "***")
        text = " ".join(text.split())
        return text if len(text) <= 300 else text[:297] + "..."

    def get(self, path: str, parameters: dict[str, str]) -> dict[str, Any]:
        waits_s = list(_WAITS_S)
        while True:
            try:
                return self._once(f"{self.address}/api/v1/{path}", parameters)
            except _PassingError as fault:
                if not waits_s:
                    tries = len(_WAITS_S) + 1
                    raise InputError(f"{fault.cause}, in {tries} tries; {fault.fix}") from None
                time.sleep(max(waits_s.pop(0), fault.wait_s))

    def _once(self, url: str, parameters: dict[str, str]) -> dict[str, Any]:
        deadline_s, body = time.monotonic() + self._timeout_s, bytearray()
        try:
            with self._http.stream("GET", url, params=parameters) as response:
                for piece in response.iter_bytes():
                    body += piece
                    if len(body) > _LARGEST_REPLY_BYTES:
                        raise TooMuchError("the reply is too large; narrow it with --selector")
                    if time.monotonic() > deadline_s:
                        raise httpx.ReadTimeout("the reply trickles")
        except httpx.TimeoutException:
            cause = f"no answer within {duration(self._timeout_s)}"
            raise _PassingError(cause, "raise --timeout, or narrow it with --selector") from None
        except (httpx.InvalidURL, UnicodeError):
            raise InputError("the address or selector cannot be sent; check both") from None
        except httpx.ConnectError as error:
            cause = f"cannot connect ({self.safe(str(error))})"
            if "CERTIFICATE_VERIFY_FAILED" in cause:
                raise InputError(f"{cause}; name its authority with --ca-file") from None
            raise _PassingError(cause, "check the address, and that the server is up") from None
        except httpx.HTTPError as error:
            cause = f"the reply was cut short or damaged ({type(error).__name__})"
            raise _PassingError(cause, "check the server and any proxy before it") from None
        return self._reply(response, bytes(body))

    def _reply(self, response: httpx.Response, body: bytes) -> dict[str, Any]:
        try:
            reply = json.loads(body)
        except (ValueError, RecursionError):
            reply = None
        if not isinstance(reply, dict):
            if response.is_success and body.lstrip().startswith(b"{"):
                raise _PassingError("the reply's JSON was cut short or damaged", "check the server")
            if response.is_success:
                raise ReplyError(f"the reply is not Prometheus's JSON; {_CHECK_ADDRESS}")
            page = body.lstrip().startswith(b"<")
            reply = {"error": None if page else body.decode(errors="replace") or None}
        elif response.is_success and reply.get("status") != "error":
            return reply
        raise self._refusal(response, self.safe(error_of(reply)))

    def _refusal(self, response: httpx.Response, reason: str) -> Exception:
        status = response.status_code
        cause = f"HTTP {status} ({reason})"
        if 300 <= status < 400:
            return InputError(
                f"HTTP {status} redirects elsewhere, which is not followed; give the final "
                f"address, or if that is a login page, set {_TOKEN}"
            )
        if status in (401, 403):
            return ReplyError(
                f"{cause}; check {_TOKEN}, or {_USER} and {_PASSWORD}, and --tenant if it needs one"
            )
        if status != 429 and _TOO_MUCH.search(reason):
            return TooMuchError(f"{cause}; narrow it with --selector")
        if status in (408, 429) or (status >= 500 and status != 501):
            asked = response.headers.get("Retry-After", "")
            wait_s = float(asked) if re.fullmatch(r"[0-9]{1,9}", asked) else 0.0
            if wait_s > _LONGEST_WAIT_S:
                return InputError(f"{cause}; try again in {duration(wait_s)}, as the server asks")
            return _PassingError(cause, "try again later", wait_s)
        return ReplyError(f"{cause}; {_CHECK_ADDRESS if status == 404 else 'check --selector'}")


def _split(url: str) -> tuple[str, tuple[str, str] | None]:
    """The address without its login, and the login. A bad one is not echoed: it may hold one."""
    try:
        parts = urlsplit(url.strip())
        host = parts.netloc.rpartition("@")[2]
        path = re.sub(r"(/api/v1(/query(_range)?)?|/graph|/query)?/*$", "", parts.path, count=1)
        address = f"{parts.scheme}://{host}{path}"
        valid = parts.scheme in ("http", "https") and parts.port != 0 and httpx.URL(address).host
    except (ValueError, httpx.InvalidURL):
        valid = False
    if not valid or parts.query or parts.fragment or "@" in parts.path:
        raise InputError(
            "the address is not understood; write it like http://localhost:9090, with nothing "
            f"after a ? or #, and put any login in {_USER} and {_PASSWORD}"
        )
    if parts.username is None:
        return address, None
    return address, (unquote(parts.username), unquote(parts.password or ""))


def _credentials(login: tuple[str, str] | None) -> tuple[dict[str, str], list[str]]:
    """The headers to send, and the texts to hide."""
    token, user, password = (os.environ.get(name, "") for name in (_TOKEN, _USER, _PASSWORD))
    if login is not None:
        user, password = login[0], login[1] or password
    if token.strip() and (user or password):
        raise InputError(f"both {_TOKEN} and a login are given; keep one")
    if token := token.strip().removeprefix("Bearer "):
        return {"Authorization": f"Bearer {_header(_TOKEN, token)}"}, [token]
    if password and not user and login is None:
        raise InputError(f"{_PASSWORD} is set without {_USER}; set both")
    if not user and not password:
        return {}, []
    encoded = base64.b64encode(os.fsencode(f"{user}:{password}")).decode()
    secrets = sorted(filter(None, [encoded, password, user]), key=len, reverse=True)
    return {"Authorization": f"Basic {encoded}"}, secrets


def _header(source: str, value: str) -> str:
    if not re.fullmatch(r"[!-~]+", value):
        raise InputError(f"{source}: must be ASCII with no spaces or line breaks; copy it again")
    return value


def _trust(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except (OSError, ValueError):
        raise InputError(
            f"--ca-file: {ca_file} cannot be read as certificates; name a PEM file"
        ) from None
