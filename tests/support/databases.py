"""Plain SQL on a run's database, for tests that check or alter what the store keeps to itself."""

import sqlite3
from contextlib import closing


def sql(run, statement, *parameters):
    """Run one statement on what has been committed in the folder `run`, commit it, and return its rows."""
    with closing(sqlite3.connect(run / "run.sqlite")) as db, db:
        db.row_factory = sqlite3.Row
        return db.execute(statement, parameters).fetchall()


def sql_value(run, query, *parameters):
    ((value,),) = sql(run, query, *parameters)
    return value


def skip_syncing(store):
    """Commits no longer wait for the disk. Only a power cut could tell, and many tests are far quicker."""
    store.commit()
    store._db.execute("PRAGMA synchronous = OFF")
