"""Follows the stored events, and decides when to post and when to try again."""

import asyncio
import functools
import logging
import time
from dataclasses import dataclass
from pathlib import Path

from rankwatch_server.store.database import Database
from rankwatch_server.webhook import news
from rankwatch_server.webhook.ledger import open_ledger
from rankwatch_server.webhook.message import compose
from rankwatch_server.webhook.receiver import Receiver, Refusal

log = logging.getLogger(__name__)

LEDGER_NAME = "webhook.json"
POLL_SECONDS = 0.5
# A dead GCS keeps a run open for a minute or more.
UNDECIDED_SECONDS = 15.0
FIRST_RETRY_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 60.0
GIVE_UP_SECONDS = 3600.0
LAST_POST_SECONDS = 2.0
# Reading events twice does no harm, so the cursor alone is rarely worth a write.
UNSAVED_EVENTS = 10_000


@dataclass
class _Retry:
    give_up_at: float
    delay: float
    due: float = 0.0


def forget_webhook(home: Path) -> None:
    """For a start without one, so that a later start with one does not post what came between."""
    (home / LEDGER_NAME).unlink(missing_ok=True)


class Notifier:
    """Make it before anything can add an event."""

    def __init__(
        self, home: Path, db: Database, url: str, dashboard_url: str | None = None
    ) -> None:
        self._db = db
        self._dashboard_url = dashboard_url
        self._receiver = Receiver(url)
        self._path = home / LEDGER_NAME
        self._ledger = open_ledger(self._path, url, news.latest_event(db.direct))
        self._saved_cursor = self._ledger.cursor
        self._retries: dict[str, _Retry] = {}
        self._quiet_until = 0.0

    async def run(self) -> None:
        log.info("verdicts are posted to the webhook at %s", self._receiver.host)
        while True:
            try:
                await self._read_events()
                for key in list(self._ledger.owed):
                    await self._attend_to(key)
            except Exception:
                log.exception("the webhook can't go on for now")
                await asyncio.sleep(LONGEST_RETRY_SECONDS)
            await asyncio.sleep(POLL_SECONDS)

    async def _read_events(self) -> None:
        ledger = self._ledger
        while True:
            read = functools.partial(news.keys_after, cursor=ledger.cursor)
            keys, cursor = await self._db.read(read)
            if cursor == ledger.cursor:
                break
            ledger.cursor = cursor
            for key, moment in keys:
                if key not in ledger.closed:
                    ledger.owed.setdefault(key, moment)
        if ledger.cursor - self._saved_cursor > UNSAVED_EVENTS:
            await self._save()

    async def _attend_to(self, key: str) -> None:
        retry = self._retries.get(key)
        if time.monotonic() < max(self._quiet_until, retry.due if retry else 0.0):
            return
        found = await self._db.read(functools.partial(news.look_up, key=key))
        if found is None:
            del self._ledger.owed[key]
            self._retries.pop(key, None)
        elif found.settled or time.time() - self._ledger.owed[key] >= UNDECIDED_SECONDS:
            posting = asyncio.create_task(self._post(found))
            try:
                await asyncio.shield(posting)
            except asyncio.CancelledError:
                # A post that arrives unrecorded would be sent again after the restart.
                await asyncio.wait([posting], timeout=LAST_POST_SECONDS)
                posting.cancel()
                raise

    async def _post(self, found: news.News) -> None:
        key, host = found.key, self._receiver.host
        body = await asyncio.to_thread(compose, found, self._dashboard_url)
        refusal = await self._receiver.post(body)
        if refusal is None:
            log.info("posted %s to the webhook at %s", key, host)
        elif refusal.may_pass and self._plan_retry(key, refusal):
            return
        else:
            log.error("gave up posting %s to the webhook at %s: %s", key, host, refusal.reason)
        self._retries.pop(key, None)
        self._ledger.close(key)
        await self._save()

    def _plan_retry(self, key: str, refusal: Refusal) -> bool:
        """False once the time for it is up."""
        moment = time.monotonic()
        if key not in self._retries:
            self._retries[key] = _Retry(moment + GIVE_UP_SECONDS, FIRST_RETRY_SECONDS)
            log.warning("can't post %s to the webhook yet: %s", key, refusal.reason)
        retry = self._retries[key]
        retry.due, retry.delay = moment + retry.delay, min(retry.delay * 2, LONGEST_RETRY_SECONDS)
        # Retry-After speaks for the receiver, and so for every post.
        self._quiet_until = moment + min(refusal.retry_after, GIVE_UP_SECONDS)
        return moment < retry.give_up_at

    async def _save(self) -> None:
        self._saved_cursor = self._ledger.cursor
        try:
            await asyncio.to_thread(self._ledger.save, self._path)
        except OSError as error:
            log.error("can't write %s: %s. A restart may repeat posts.", self._path, error.strerror)
