"""Pages. A token holds the last key, so rows that are added meanwhile shift nothing."""

import base64
import contextlib
import json
import sqlite3
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, Protocol, TypeVar

from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

from rankwatch_protos.limits import PAGE_SIZE
from rankwatch_server.errors import InvalidArgument
from rankwatch_server.store.rows import LARGEST_INTEGER, load, microseconds

M = TypeVar("M", bound=Message)

DEFAULT_PAGE_SIZE = 100
# gRPC clients refuse a message of over 4 MiB by default.
PAGE_BYTES = 2 << 20
NEAR_PAGES = 10


class PageRequest(Protocol):
    page_size: int
    page_token: str


def read_token(request: PageRequest, *types: type) -> list[Any] | None:
    """The key after which the page begins, or None for the first page."""
    if not request.page_token:
        return None
    try:
        name, *key = json.loads(base64.urlsafe_b64decode(request.page_token))
        fits = all(map(_fits_sqlite, key))
        if name == type(request).__name__ and tuple(map(type, key)) == types and fits:
            return list(key)
    except (ValueError, TypeError, RecursionError):
        pass
    raise InvalidArgument("page_token: pass next_page_token of the page before, unchanged")


def _fits_sqlite(part: str | int) -> bool:
    if isinstance(part, str):
        return not any("\ud800" <= character <= "\udfff" for character in part)
    return abs(part) <= LARGEST_INTEGER


def page_size(request: PageRequest) -> int:
    if request.page_size < 0:
        raise InvalidArgument(f"page_size: must be 0 or more, not {request.page_size}")
    return min(request.page_size or DEFAULT_PAGE_SIZE, PAGE_SIZE)


def take_page(
    request: PageRequest, items: Iterable[tuple[Sequence[object], M]]
) -> tuple[list[M], str]:
    """Takes from (key, message) pairs, and returns the page with the token for the next."""
    most = page_size(request)
    page: list[M] = []
    size = 0
    last: Sequence[object] = ()
    for key, message in items:
        size += message.ByteSize()
        if len(page) == most or (page and size > PAGE_BYTES):
            token = json.dumps([type(request).__name__, *last])
            return page, base64.urlsafe_b64encode(token.encode()).decode()
        page.append(message)
        last = key
    return page, ""


class Select:
    """The rows of one table that pass some filters. An empty filter passes all."""

    def __init__(self, table: str) -> None:
        self._table = table
        self._conditions = ["1"]
        self._values: list[object] = []

    def where(self, condition: str, *values: object) -> "Select":
        self._conditions.append(f"({condition})")
        self._values += values
        return self

    def equal(self, column: str, value: str) -> "Select":
        return self.where(f"{column} = ?", value) if value else self

    def among(self, column: str, values: Iterable[int]) -> "Select":
        numbers = ", ".join(str(int(value)) for value in set(values))
        return self.where(f"{column} IN ({numbers})") if numbers else self

    def since(self, time: Timestamp) -> "Select":
        return self.where("time >= ?", microseconds(time)) if time.seconds else self

    def holding(self, text: str, *columns: str) -> "Select":
        condition = " OR ".join(f"instr(casefold({column}), ?)" for column in columns)
        return self.where(condition, *[text.casefold()] * len(columns)) if text else self

    def first(self, db: sqlite3.Connection, kind: type[M], order: str, count: int) -> list[M]:
        return load(db, kind, f"{self._query('body', order)} LIMIT {count}", *self._values)

    def rows(self, db: sqlite3.Connection, columns: str, order: str, count: int) -> list[Any]:
        return db.execute(f"{self._query(columns, order)} LIMIT {count}", self._values).fetchall()

    def page(
        self,
        db: sqlite3.Connection,
        kind: type[M],
        request: PageRequest,
        key: str,
        *,
        descending: bool = False,
        keep: Callable[[M], bool] | None = None,
    ) -> tuple[list[M], str]:
        """`key` lists the columns that order the rows: integers, or ids. `keep` filters by body."""
        columns = key.split(", ")
        if after := read_token(request, *(str if c.endswith("_id") else int for c in columns)):
            marks = ", ".join("?" * len(columns))
            self.where(f"({key}) {'<' if descending else '>'} ({marks})", *after)
        order = ", ".join(f"{column} {'DESC' if descending else 'ASC'}" for column in columns)
        rows = db.execute(self._query(f"body, {key}", order), self._values)
        try:
            items = ((row[1:], kind.FromString(row[0])) for row in rows)
            return take_page(request, (item for item in items if keep is None or keep(item[1])))
        finally:
            rows.close()

    def newest(
        self, db: sqlite3.Connection, kind: type[M], request: PageRequest, *, by_index: bool
    ) -> tuple[list[M], str]:
        """A page by falling position. `by_index` says that a filter has an index ordered by time.

        For such a filter SQLite would sort every match or read every row. Here common rows fill
        the page from those nearby, and only rare ones are looked up in the index.
        """
        if not by_index:
            return self.page(db, kind, request, "position", descending=True)
        if after := read_token(request, int):
            top = after[0] - 1
        else:
            top = db.execute(f"SELECT max(position) FROM {self._table}").fetchone()[0] or 0
        with contextlib.closing(self._falling(db, top, NEAR_PAGES * page_size(request))) as rows:
            return take_page(request, ((row[1:], kind.FromString(row[0])) for row in rows))

    def _falling(self, db: sqlite3.Connection, top: int, near: int) -> Generator[Any, None, None]:
        conditions, edge = " AND ".join(self._conditions), max(0, top - near)
        matches = f"SELECT position FROM {self._table} WHERE {conditions} AND +position <= {edge}"
        for source in (
            f"NOT INDEXED WHERE {conditions} AND position > {edge} AND position <= {top}",
            f"WHERE position IN ({matches})",
        ):
            query = f"SELECT body, position FROM {self._table} {source} ORDER BY position DESC"
            with contextlib.closing(db.execute(query, self._values)) as rows:
                yield from rows

    def _query(self, columns: str, order: str) -> str:
        conditions = " AND ".join(self._conditions)
        return f"SELECT {columns} FROM {self._table} WHERE {conditions} ORDER BY {order}"
