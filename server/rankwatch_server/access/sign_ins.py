"""Secrets that stand for a token for a while: a browser's cookie, and the code in a link."""

import asyncio
import contextlib
import logging
import secrets
import time
from collections.abc import Iterable
from pathlib import Path

from google.protobuf import json_format
from google.protobuf.timestamp_pb2 import Timestamp

from rankwatch_protos.v1.dashboard_pb2 import SignInsRecord
from rankwatch_protos.v1.token_pb2 import Token
from rankwatch_server.access.roles import READERS
from rankwatch_server.access.tokens import Tokens, hash_secret
from rankwatch_server.errors import Unauthenticated
from rankwatch_server.home import write_private

log = logging.getLogger(__name__)

SIGN_IN_SECONDS = 7 * 86400
LINK_SECONDS = 15 * 60
# Counted for each token, so that no holder can push another's browser out.
PASSES_PER_TOKEN = 200

Entry = SignInsRecord.Entry


class Passes:
    """Only hashes are kept."""

    def __init__(self, tokens: Tokens, refusal: str, entries: Iterable[Entry] = ()) -> None:
        self.entries = {entry.sha256: entry for entry in entries}
        self._tokens = tokens
        self._refusal = refusal

    def issue(self, token: Token, seconds: int) -> tuple[str, Timestamp]:
        """The secret, and when it ends."""
        secret, owner = secrets.token_urlsafe(24), self._tokens.digest_of(token)
        self.entries = {key: entry for key, entry in self.entries.items() if _is_current(entry)}
        owned = [key for key, entry in self.entries.items() if entry.token_sha256 == owner]
        if len(owned) >= PASSES_PER_TOKEN:
            del self.entries[owned[0]]
        end = Timestamp(seconds=int(time.time()) + seconds)
        entry = Entry(sha256=hash_secret(secret), token_sha256=owner, expire_time=end)
        self.entries[entry.sha256] = entry
        return secret, end

    def holder(self, secret: str) -> Token:
        """Raises Unauthenticated, also once the token is revoked or replaced."""
        entry = self.entries.get(hash_secret(secret))
        if entry is None or not _is_current(entry):
            raise Unauthenticated(self._refusal)
        return self._tokens.with_digest(entry.token_sha256, READERS)

    def withdraw(self, secret: str) -> None:
        self.entries.pop(hash_secret(secret), None)


class SignIns:
    """A browser stays signed in through a restart. A link does not outlive the server."""

    def __init__(self, tokens: Tokens) -> None:
        self._path = tokens.home / "sign-ins.json"
        stored = _load(self._path)
        # Cookies ignore ports, so servers on one host, or tunnelled to it, need names of their own.
        self.cookie_name = stored.cookie_name or f"rankwatch-{secrets.token_hex(4)}"
        self._browsers = Passes(tokens, "your sign-in has ended", stored.entries)
        self._codes = Passes(
            tokens, "this link was used, or has expired. `rankwatch dashboard` prints a new one"
        )
        self._storing = asyncio.Lock()

    def new_code(self, token: Token) -> tuple[str, Timestamp]:
        return self._codes.issue(token, LINK_SECONDS)

    def redeem(self, code: str) -> Token:
        token = self._codes.holder(code)
        self._codes.withdraw(code)
        return token

    def holder(self, cookie: str) -> Token:
        return self._browsers.holder(cookie)

    async def begin(self, token: Token, earlier_cookie: str) -> str:
        """Returns the browser's new cookie."""
        self._browsers.withdraw(earlier_cookie)
        cookie, _ = self._browsers.issue(token, SIGN_IN_SECONDS)
        await asyncio.shield(self._store())
        return cookie

    async def end(self, cookie: str) -> None:
        self._browsers.withdraw(cookie)
        await asyncio.shield(self._store())

    async def _store(self) -> None:
        """A full disk keeps nobody out."""
        async with self._storing:
            entries = self._browsers.entries.values()
            record = SignInsRecord(cookie_name=self.cookie_name, entries=entries)
            try:
                await asyncio.to_thread(_write, self._path, record)
            except OSError as error:
                log.warning(
                    "can't write %s: %s. A restart will sign everybody out.",
                    self._path,
                    error.strerror,
                )
                # The old file would bring back whoever has signed out since.
                with contextlib.suppress(OSError):
                    self._path.unlink()


def _is_current(entry: Entry) -> bool:
    return time.time() < entry.expire_time.seconds


def _write(path: Path, record: SignInsRecord) -> None:
    write_private(path, f"{json_format.MessageToJson(record)}\n".encode())


def _load(path: Path) -> SignInsRecord:
    try:
        return json_format.Parse(path.read_text("utf-8-sig"), SignInsRecord())
    except FileNotFoundError:
        pass
    except (OSError, json_format.ParseError, UnicodeError):
        log.warning("can't read %s, so every browser must sign in again", path)
    return SignInsRecord()
