"""A run's folder: making it, and opening its database for one writer or any number of readers."""

import fcntl
import os
import sqlite3
import time
from pathlib import Path
from typing import BinaryIO

from sqlite_utils import Database

from ..conf import UsageError
from . import migrations

DATABASE, LOCK = "store.sqlite", "writer.lock"


def require_free(folder: Path) -> None:
    if (folder / DATABASE).exists():
        raise UsageError(f"{folder} already holds a run. Continue it with `kernelqd resume`, or set another run_dir.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} already exists and is not an empty folder. Set another run_dir.")


def take_lock(folder: Path) -> BinaryIO:
    """Held until the file is closed or the process ends, however it ends."""
    try:
        lock = (folder / LOCK).open("ab")
    except OSError as error:
        raise UsageError(f"Cannot write to {folder}: {error.strerror}.") from None
    for _ in range(10):  # A reader holds it for an instant, to see whether the run is live.
        if _try_lock(lock, fcntl.LOCK_EX):
            return lock
        time.sleep(0.02)
    lock.close()
    raise UsageError(f"Another process is running the search in {folder}.")


def is_live(folder: Path) -> bool:
    try:
        with (folder / LOCK).open("rb") as lock:
            return not _try_lock(lock, fcntl.LOCK_SH)
    except OSError:
        return False


def open_to_read(folder: Path) -> Database:
    """Changes nothing. A store of an older format is brought up to date in memory."""
    if not (file := folder / DATABASE).is_file():
        raise UsageError(f"{folder} is not a run folder: it has no {DATABASE}.")
    try:
        # Only a connection that may write can roll back the commit that a killed writer left half done.
        mode = "rw" if (folder / f"{DATABASE}-journal").exists() else "ro"
        db = Database(sqlite3.connect(f"{file.absolute().as_uri()}?mode={mode}", uri=True, timeout=30))
        if db.execute("PRAGMA application_id").fetchone()[0] != migrations.APPLICATION_ID:
            raise sqlite3.DatabaseError("it is not a store")
        version = migrations.format_of(db)
    except sqlite3.Error as error:
        raise UsageError(f"{file} is damaged, and was left as it is: {error}.") from None
    if version > len(migrations.STEPS):
        raise UsageError(f"{file} has format {version}, from a newer kernelqd. Upgrade kernelqd to open it.")
    if version < len(migrations.STEPS):
        stored, db = db, Database(memory=True)
        stored.conn.backup(db.conn)
        migrations.migrate(db)
    return db


def open_to_write(folder: Path) -> Database:
    """The caller holds the lock. A rollback journal keeps the store one file, which read-only copies can open."""
    db = Database(sqlite3.connect(os.fspath(folder / DATABASE), timeout=30))
    migrations.migrate(db)
    return db


def _try_lock(file: BinaryIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
