"""The connection that a run's tables share. It never leaves the store."""

import sqlite3
from collections.abc import Iterable
from typing import Any


class RunConnection(sqlite3.Connection):
    def value(self, query: str, *parameters: object) -> Any:
        """The first column of the first row, or None if there is no row."""
        row = self.execute(query, parameters).fetchone()
        return row[0] if row else None

    def replace(self, table: str, **row: object) -> None:
        """Insert a row, in place of any that has its key."""
        marks = ", ".join(["?"] * len(row))
        self.execute(f"REPLACE INTO {table} ({', '.join(row)}) VALUES ({marks})", tuple(row.values()))

    def having_columns(self, table: str, columns: Iterable[str]) -> str:
        """SQL for `table`, with NULL for any of `columns` that it lacks: an older run is read without an upgrade."""
        present = {name for (name,) in self.execute("SELECT name FROM pragma_table_info(?)", (table,))}
        lacking = "".join(f", NULL AS {column}" for column in columns if column not in present)
        return f"(SELECT *{lacking} FROM {table})"
