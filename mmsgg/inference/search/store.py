"""One folder's index for one model, as an SQLite file in the user's cache.

An image has a short sketch, of which a query reads a few positions for all images, and an entry,
which it reads for the best few. Each write is a transaction, so a run may be killed at any time.
"""

import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mmsgg.errors import InputError

TILE = 1024
#: This position of a sketch has a factor for all of the image's scores.
WEIGHT = 0
WAIT_SECONDS = 600
# A file that is gone keeps its row, without a path, until it is clear that it was not renamed.
# A tile is the sketches of TILE images, a row for each position. Position -1 has their ids.
SCHEMA = """
PRAGMA page_size = 8192; PRAGMA auto_vacuum = FULL; BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS notes (name PRIMARY KEY, value);
CREATE TABLE IF NOT EXISTS files (id INTEGER PRIMARY KEY, path UNIQUE, stamp, digest, fault, tile);
CREATE TABLE IF NOT EXISTS entries (id INTEGER PRIMARY KEY, width, height, sketch, arrays);
CREATE TABLE IF NOT EXISTS tiles (tile, position, codes, PRIMARY KEY (position, tile));
CREATE INDEX IF NOT EXISTS by_digest ON files (digest);
CREATE INDEX IF NOT EXISTS by_tile ON files (tile) WHERE digest NOT NULL AND path NOT NULL;
CREATE INDEX IF NOT EXISTS faulty ON files (fault) WHERE fault NOT NULL;
CREATE INDEX IF NOT EXISTS tile_rows ON tiles (tile);
PRAGMA user_version = 1; COMMIT;
"""
IMAGES = "digest NOT NULL AND path NOT NULL"
LOOSE = f"FROM files JOIN entries USING (id) WHERE tile IS NULL AND {IMAGES}"


class Entry(NamedTuple):
    """What is kept of one image. `sketch` comes from `to_sketch`, and `arrays` is the matcher's."""

    width: int
    height: int
    sketch: bytes
    arrays: bytes

    @property
    def weight(self) -> float:
        return float(_SCORES[self.sketch[WEIGHT]])


def to_sketch(scores: np.ndarray) -> bytes:
    """A byte for each score from 0 to 1. It rounds up, so a sketch never understates one."""
    return np.ceil(255 * scores.clip(0, 1) ** 0.25).astype(np.uint8).tobytes()


_SCORES = (np.arange(256, dtype=np.float32) / 255) ** 4


class Store:
    """An open index. A file's `stamp` is a number that changes whenever the file may have."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._run, self._run_many = connection.execute, connection.executemany

    def __len__(self) -> int:
        return self._run(f"SELECT count(*) FROM files WHERE {IMAGES}").fetchone()[0]

    def note(self, name: str) -> bytes | None:
        return (self._run("SELECT value FROM notes WHERE name = ?", [name]).fetchone() or [None])[0]

    def set_note(self, name: str, value: bytes | None) -> None:
        self._run("REPLACE INTO notes VALUES (?, ?)", [name, value])

    def faults(self) -> list[str]:
        rows = self._run("SELECT fault FROM files WHERE fault NOT NULL AND path NOT NULL")
        return [fault for (fault,) in rows]

    def has(self, path: str, stamp: int) -> bool:
        sql = "SELECT 1 FROM files WHERE path = ? AND stamp = ?"
        return bool(self._run(sql, [os.fsencode(path), stamp]).fetchone())

    def twin(self, digest: bytes) -> Entry | None:
        """The entry of any file that has, or had, this content."""
        sql = "SELECT width, height, sketch, arrays FROM files JOIN entries USING (id)"
        row = self._run(f"{sql} WHERE digest = ?", [digest]).fetchone()
        return row and Entry(*row)

    def entry(self, image: int) -> tuple[str, Entry]:
        sql = "SELECT path, width, height, sketch, arrays FROM files JOIN entries USING (id)"
        path, *entry = self._run(f"{sql} WHERE id = ?", [int(image)]).fetchone()
        return os.fsdecode(path), Entry(*entry)

    def compare(self, stamps: Mapping[str, int]) -> list[str]:
        """Drops the files that are gone or changed, and returns those of `stamps` that it lacks."""
        rows = self._run("SELECT path, stamp FROM files WHERE path NOT NULL")
        stored = {os.fsdecode(path): stamp for path, stamp in rows}
        self._drop([path for path, stamp in stored.items() if stamps.get(path) != stamp])
        new = [path for path, stamp in stamps.items() if stored.get(path) != stamp]
        # An empty folder may be a drive that is not mounted, whose entries took hours.
        if not new and len(self):
            self._run("DELETE FROM entries WHERE id IN (SELECT id FROM files WHERE path IS NULL)")
            self._run("DELETE FROM files WHERE path IS NULL")
        self._pack()
        return new

    def put(
        self,
        path: str,
        stamp: int,
        digest: bytes | None = None,
        entry: Entry | None = None,
        fault: str | None = None,
    ) -> None:
        """Stores an image with its digest and entry, or else notes a file that is not searched."""
        self._drop([path])
        sql = "INSERT INTO files (path, stamp, digest, fault) VALUES (?, ?, ?, ?)"
        image = self._run(sql, [os.fsencode(path), stamp, digest, fault]).lastrowid
        if entry:
            self._run("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", [image, *entry])
            self._pack()

    def _drop(self, paths: Sequence[str]) -> None:
        self.set_note("listing", None)
        names = [[os.fsencode(path)] for path in paths]
        sql = "SELECT tile FROM files WHERE path = ? AND tile NOT NULL"
        tiles = {row for name in names for row in self._run(sql, name)}
        self._run_many("DELETE FROM tiles WHERE tile = ?", tiles)
        self._run_many(f"UPDATE files SET tile = NULL WHERE tile = ? AND {IMAGES}", tiles)
        self._run_many("UPDATE files SET path = NULL WHERE path = ?", names)

    def _pack(self) -> None:
        count = self._run(f"SELECT count(*) FROM files WHERE tile IS NULL AND {IMAGES}")
        for _ in range(count.fetchone()[0] // TILE):
            ids, sketches = self._loose(TILE)
            tile, rows = int(ids[0]), enumerate([ids, *sketches.T], -1)
            sql = "INSERT INTO tiles VALUES (?, ?, ?)"
            self._run_many(sql, [(tile, position, row.tobytes()) for position, row in rows])
            self._run_many("UPDATE files SET tile = ? WHERE id = ?", [(tile, int(i)) for i in ids])

    def _loose(self, limit: int = -1) -> tuple[np.ndarray, np.ndarray]:
        """The ids [N] and sketches [N, S] of images that are in no tile."""
        rows = self._run(f"SELECT id, sketch {LOOSE} LIMIT ?", [limit]).fetchall()
        sketches = np.array([np.frombuffer(sketch, np.uint8) for _, sketch in rows])
        return np.array([image for image, _ in rows], np.int64), sketches

    def sketches(self) -> "Sketches":
        return Sketches(self, *self._loose())

    def tiled(self, position: int) -> bytes:
        sql = "SELECT codes FROM tiles WHERE position = ? ORDER BY tile"
        return b"".join(codes for (codes,) in self._run(sql, [int(position)]))


class Sketches:
    """All N images' sketches. `ids` is [N], and `sketches[position]` their scores [N] there."""

    def __init__(self, store: Store, loose_ids: np.ndarray, loose: np.ndarray) -> None:
        self._store, self._loose = store, loose
        self.ids = np.r_[np.frombuffer(store.tiled(-1), np.int64), loose_ids]

    def __getitem__(self, position: int) -> np.ndarray:
        loose = self._loose[:, position].tobytes() if len(self._loose) else b""
        return _SCORES.take(np.frombuffer(self._store.tiled(position) + loose, np.uint8))


@contextmanager
def opened(path: Path, writes: bool = False) -> Iterator[Store]:
    """One transaction, on a connection of its own, so that any thread or process may call this."""
    # What a model saw in private photographs is private too.
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, WAIT_SECONDS, isolation_level=None)) as connection:
            if not connection.execute("PRAGMA user_version").fetchone()[0]:
                connection.executescript(SCHEMA)
            connection.execute("BEGIN IMMEDIATE" if writes else "BEGIN")
            yield Store(connection)
            connection.commit()
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
        if code in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT):  # Our own bug.
            raise
        damaged = code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
        advice = "Delete it, and search again" if damaged else "XDG_CACHE_HOME moves the cache"
        raise InputError(f"{path}: the index cannot be used: {error}. {advice}") from error
