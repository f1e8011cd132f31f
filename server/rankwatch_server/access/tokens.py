"""The tokens: who shows which, and the file that keeps their hashes."""

import asyncio
import contextlib
import hashlib
import hmac
import logging
import re
import secrets
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from google.protobuf import json_format

from rankwatch_protos.clock import now
from rankwatch_protos.v1 import token_pb2 as pb
from rankwatch_server import errors
from rankwatch_server.access.roles import LOCAL, SERVER, require_role, role_name
from rankwatch_server.home import ensure_token, write_private

log = logging.getLogger(__name__)

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,63}")
NODE_CHARACTERS = 255
NO_TOKEN = "no `authorization: Bearer TOKEN` was sent. `rankwatch token` on the server prints one"
WRONG_TOKEN = "the server refused the token. `rankwatch token create` on the server makes a new one"

Entry = pb.TokensRecord.Entry


class Tokens:
    """They are kept apart from the database, so that restoring it brings no revoked token back."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self._path = home / "tokens.json"
        local = pb.Token(name=LOCAL, role=pb.ROLE_ADMIN)
        self._entries = [
            Entry(token=local, sha256=hash_secret(ensure_token(home))),
            *_load(self._path),
        ]
        self._changing = asyncio.Lock()
        self._on_revoke: dict[Callable[[], object], str] = {}

    def __iter__(self) -> Iterator[pb.Token]:
        return (entry.token for entry in self._entries)

    def check(self, header: str, roles: Collection[pb.Role.ValueType]) -> pb.Token:
        """Whose `authorization` header this is. Raises Unauthenticated or PermissionDenied."""
        scheme, _, secret = header.partition(" ")
        if scheme.lower() != "bearer":
            raise errors.Unauthenticated(NO_TOKEN)
        return self.with_digest(hash_secret(secret.strip()), roles)

    def with_digest(self, digest: bytes, roles: Collection[pb.Role.ValueType]) -> pb.Token:
        """As `check`, for the hash of a secret."""
        # All are compared, so the time taken says nothing of which one matched.
        found = [each.token for each in self._entries if hmac.compare_digest(each.sha256, digest)]
        if not found:
            raise errors.Unauthenticated(WRONG_TOKEN)
        require_valid(found[0])
        require_role(found[0], roles)
        return found[0]

    def digest_of(self, token: pb.Token) -> bytes:
        """Unlike its name, this never comes to mean another token."""
        return next(entry.sha256 for entry in self._entries if entry.token == token)

    @contextlib.contextmanager
    def on_revoke(self, token: pb.Token, callback: Callable[[], object]) -> Iterator[None]:
        self._on_revoke[callback] = token.name
        try:
            yield
        finally:
            del self._on_revoke[callback]

    async def create(self, request: pb.CreateTokenRequest, by: str) -> pb.NewToken:
        _validate(request)
        token = pb.Token(
            name=request.name,
            role=request.role,
            node=request.node,
            create_time=now(),
            created_by=by,
        )
        secret = f"rw_{secrets.token_urlsafe(32)}"
        # A caller that hangs up must not leave the file ahead of what is in memory.
        await asyncio.shield(self._add(Entry(token=token, sha256=hash_secret(secret))))
        return pb.NewToken(token=token, secret=secret)

    async def revoke(self, name: str, by: str) -> pb.Token:
        if name == LOCAL:
            raise errors.InvalidArgument(
                f"{LOCAL!r} is the token in the server's home. To replace it, delete "
                f"{self._path.with_name('token')} and start the server again."
            )
        if (token := self._latest(name)) is None:
            raise errors.NotFound(f"no token is named {name!r}. `rankwatch token list` lists them.")
        if not token.HasField("revoke_time"):
            token.MergeFrom(pb.Token(revoke_time=now(), revoked_by=by))
            log.info("%s revoked the token %s", by, name)
            for callback, holder in list(self._on_revoke.items()):
                if holder == name:
                    callback()
        await asyncio.shield(self._store_revocation())
        return token

    async def _add(self, entry: Entry) -> None:
        token = entry.token
        async with self._changing:
            if (same := self._latest(token.name)) and not same.HasField("revoke_time"):
                raise errors.AlreadyExists(
                    f"there is a token named {token.name!r}. Revoke it, or choose another name."
                )
            await self._store([*self._entries, entry], "No token was made.")
            self._entries.append(entry)
        log.info("%s made the %s token %s", token.created_by, role_name(token.role), token.name)

    async def _store_revocation(self) -> None:
        async with self._changing:
            outcome = "The token is refused until the server stops; make room and revoke it again."
            await self._store(self._entries, outcome)

    async def _store(self, entries: list[Entry], outcome: str) -> None:
        text = json_format.MessageToJson(pb.TokensRecord(entries=entries[1:]))
        try:
            await asyncio.to_thread(write_private, self._path, f"{text}\n".encode())
        except OSError as error:
            raise errors.ResourceExhausted(
                f"the server can't write {self._path}: {error.strerror}. {outcome}"
            ) from error

    def _latest(self, name: str) -> pb.Token | None:
        return next((e.token for e in reversed(self._entries) if e.token.name == name), None)


def require_valid(token: pb.Token) -> None:
    if token.HasField("revoke_time"):
        raise errors.Unauthenticated(
            f"the token {token.name!r} was revoked. `rankwatch token create` makes a new one"
        )


def hash_secret(secret: str) -> bytes:
    """A secret is 256 random bits, so a salt or a slow hash would add nothing."""
    return hashlib.sha256(secret.encode(errors="replace")).digest()


def _validate(request: pb.CreateTokenRequest) -> None:
    if not NAME.fullmatch(request.name):
        raise errors.InvalidArgument(
            "name: use 1 to 64 letters, digits, '.', '_', '@' and '-', a letter or a digit first"
        )
    if request.name.lower() in (LOCAL, SERVER):
        raise errors.InvalidArgument(f"name: {request.name!r} is reserved; choose another")
    if request.role not in pb.Role.values()[1:]:
        raise errors.InvalidArgument("role: must be viewer, submitter, admin or agent")
    if request.node and request.role != pb.ROLE_AGENT:
        raise errors.InvalidArgument("node: only an agent's token can be tied to a node")
    if len(request.node) > NODE_CHARACTERS or not request.node.isprintable():
        raise errors.InvalidArgument("node: must be a node's name, as `rankwatch nodes` shows it")


def _load(path: Path) -> list[Entry]:
    if not path.exists():
        return []
    try:
        return list(json_format.Parse(path.read_text("utf-8-sig"), pb.TokensRecord()).entries)
    except (json_format.ParseError, UnicodeError) as error:
        raise errors.StartupError(
            f"can't read {path}: it is damaged, or a newer rankwatch wrote it. "
            "Restore it, or move it away and make the tokens again."
        ) from error
