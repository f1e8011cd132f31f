"""The table of sample blocks. As they age, four become one of the next level, and so on."""

import sqlite3
from collections.abc import Iterable
from typing import NamedTuple

from rankwatch_server.store.blocks import Block, decode, encode, join, shrink
from rankwatch_server.store.pruning import BATCH_ROWS

MERGED_BLOCKS = 4
# At least so many stay on a level. The newest may be short, so this leaves two whole ones.
KEPT_BLOCKS = 3
OF_SUBJECT = "run_id = ? AND attempt = ? AND rank = ? AND node_id = ?"


class Subject(NamedTuple):
    """A worker or a node."""

    run_id: str = ""
    attempt: int = 0
    rank: int = 0
    node_id: str = ""


def add_blocks(db: sqlite3.Connection, blocks: Iterable[tuple[Subject, Block]]) -> None:
    for subject, block in blocks:
        # Retention may have removed its run while it waited for the disk.
        run = db.execute("SELECT 1 FROM runs WHERE id = ?", (subject.run_id,)).fetchone()
        if run or subject.node_id:
            _add(db, subject, 0, block)


def load_blocks(db: sqlite3.Connection, subject: Subject) -> list[Block]:
    """Oldest first."""
    query = f"SELECT body FROM samples WHERE {OF_SUBJECT} ORDER BY level DESC, rowid"
    return [decode(body) for (body,) in db.execute(query, subject)]


def remove_node_blocks(db: sqlite3.Connection, before: float) -> bool:
    """Deletes a batch of those that ended before this microsecond. Returns whether it was full."""
    old = f"SELECT rowid FROM samples WHERE node_id != '' AND time < ? LIMIT {BATCH_ROWS}"
    deleted = db.execute(f"DELETE FROM samples WHERE rowid IN ({old})", (before,))
    return deleted.rowcount == BATCH_ROWS


def _add(db: sqlite3.Connection, subject: Subject, level: int, block: Block) -> None:
    row = (*subject, level, block.times[-1] * 1000, encode(block))
    db.execute("INSERT INTO samples VALUES (?, ?, ?, ?, ?, ?, ?)", row)
    on_level = f"FROM samples WHERE {OF_SUBJECT} AND level = ?"
    (count,) = db.execute(f"SELECT count(*) {on_level}", (*subject, level)).fetchone()
    if count >= KEPT_BLOCKS + MERGED_BLOCKS:
        query = f"SELECT rowid, body {on_level} ORDER BY rowid LIMIT {MERGED_BLOCKS}"
        rowids, bodies = zip(*db.execute(query, (*subject, level)), strict=True)
        db.executemany("DELETE FROM samples WHERE rowid = ?", zip(rowids))
        _add(db, subject, level + 1, shrink(join([decode(body) for body in bodies])))
