"""Keeps a long run's store small. Old rounds are merged into stretches; totals and peaks stay exact."""

from .database import Store

MOST_ROWS = 250_000  # in each table
_TABLES = ("answers", "energy", "scores")
# The rounds that are kept mark the stretches: a row goes to the first of them that is not before its own.
_STRETCH = "(SELECT min(round) FROM rounds WHERE rounds.round >= old.round)"
THROTTLED = "coalesce(throttled_answers, throttled & 14 != 0)"  # the higher bits say only "at some time since boot"
UNDER_VOLTAGE = "coalesce(under_voltage_answers, throttled & 1)"


def mean(column: str) -> str:
    """SQL for a mean over answers, some of which may be merged."""
    return f"sum({column} * merged) / sum(merged) FILTER (WHERE {column} NOT NULL)"


def _merged_answers(column: str) -> str:
    special = {"round": _STRETCH, "phase": "phase", "device": "device", "loss": mean("loss"), "weight": mean("weight")}
    special |= {"throttled_answers": f"sum({THROTTLED})", "under_voltage_answers": f"sum({UNDER_VOLTAGE})"}
    peak = column.endswith("_kib") or column in ("rows", "temperature_c", "throttled")
    return special.get(column, f"max({column})" if peak else f"sum(1.0 * {column})")  # floats cannot overflow


class Thinner:
    def __init__(self, store: Store) -> None:
        self._store, self._due_changes = store, 0

    def tidy(self) -> None:
        """Call between rounds. The latest rounds, a quarter of the rows, always stay whole."""
        store = self._store
        if store.db.total_changes < self._due_changes:
            return
        if self._rows() > MOST_ROWS:
            query = "SELECT round FROM {} ORDER BY round DESC LIMIT 1 OFFSET ?"
            cut = min(store.round, max(store.one(query.format(table), MOST_ROWS // 4) or 0 for table in _TABLES))
            cut, stride = (
                max(cut, store.fact("thinned_to", 0)),
                store.fact("stride", store.settings.evaluate_every or 1),
            )
            self._merge(cut, stride)
            while self._rows() > 0.75 * MOST_ROWS and stride < cut:
                self._merge(cut, stride := 2 * stride)
            store.set_fact("stride", stride)
            store.set_fact("thinned_to", cut)
            store.commit()
        self._due_changes = store.db.total_changes + MOST_ROWS // 25

    def _rows(self) -> int:
        return max(self._store.one(f"SELECT count(*) FROM {table}") for table in _TABLES)

    def _merge(self, cut: int, stride: int) -> None:
        store, db = self._store, self._store.db
        kept = 1, store.fact("best", 0), store.one("SELECT max(round) FROM scores") or 0
        db.execute("DELETE FROM rounds WHERE round < ? AND round % ? AND round NOT IN (?, ?, ?)", (cut, stride, *kept))
        db.execute("DELETE FROM scores WHERE round > 0 AND round NOT IN (SELECT round FROM rounds)")
        columns = [row["name"] for row in store.all("PRAGMA table_info(answers)")]
        self._regroup("answers", ", ".join(map(_merged_answers, columns)), "phase, device", cut)
        keys, sums = "device, source, covers, estimated", "sum(joules), sum(metered_s), sum(above_idle_joules)"
        self._regroup("energy", f"{_STRETCH}, {keys}, {sums}", f"{keys}, above_idle_joules IS NULL", cut)

    def _regroup(self, table: str, columns: str, keys: str, cut: int) -> None:
        db, old = self._store.db, f"round BETWEEN 1 AND {cut}"
        db.execute(f"CREATE TEMP TABLE merging AS SELECT {columns} FROM {table} AS old WHERE {old} GROUP BY 1, {keys}")
        db.execute(f"DELETE FROM {table} WHERE {old}")
        db.execute(f"INSERT INTO {table} SELECT * FROM merging")
        db.execute("DROP TABLE merging")
