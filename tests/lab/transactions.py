#!/usr/bin/python3
"""A database that commits until it is stopped, and ends at the first error. It runs in a guest.

Usage: transactions.py DATABASE PROGRESS. PROGRESS gets the number of committed transactions.
"""

import itertools
import os
import sqlite3
import sys
from pathlib import Path


def main(path: str, progress: str) -> None:
    database = sqlite3.connect(path)
    # With this, it relies on a shared mapping and on locks that it never takes again.
    database.execute("PRAGMA journal_mode=WAL")
    database.execute("CREATE TABLE rows (number INTEGER PRIMARY KEY, data BLOB)")
    for number in itertools.count(1):
        with database:
            database.execute("INSERT INTO rows VALUES (?, ?)", (number, os.urandom(200)))
        assert database.execute("SELECT count(*) FROM rows").fetchone() == (number,)
        Path(f"{progress}.new").write_text(str(number))
        os.rename(f"{progress}.new", progress)


if __name__ == "__main__":
    main(*sys.argv[1:])
