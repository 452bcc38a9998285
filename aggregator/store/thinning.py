"""Keeps a long run's store small. Old rounds are merged into stretches; totals and peaks stay exact."""

from .tables.answers import THROTTLED, UNDER_VOLTAGE, mean
from .tables.connection import RunConnection
from .tables.facts import RunFacts

MOST_ROWS = 250_000  # in each table
_TABLES = ("answers", "energy", "scores")
# The rounds that are kept mark the stretches: a row goes to the first of them that is not before its own.
_STRETCH = "(SELECT min(round) FROM rounds WHERE rounds.round >= old.round)"


def _merged_answers(column: str) -> str:
    special = {"round": _STRETCH, "phase": "phase", "device": "device", "loss": mean("loss"), "weight": mean("weight")}
    special |= {"throttled_answers": f"sum({THROTTLED})", "under_voltage_answers": f"sum({UNDER_VOLTAGE})"}
    peak = column.endswith("_kib") or column in ("rows", "temperature_c", "throttled")
    return special.get(column, f"max({column})" if peak else f"sum(1.0 * {column})")  # floats cannot overflow


class Thinner:
    """`first_stride` is how many rounds a stretch covers at first. It doubles whenever that leaves too many rows."""

    def __init__(self, db: RunConnection, *, first_stride: int) -> None:
        self._db, self._facts, self._first_stride = db, RunFacts(db), first_stride
        self._due_changes = 0

    def tidy(self) -> None:
        """Call between rounds. The latest rounds, a quarter of the rows, always stay whole."""
        db, facts = self._db, self._facts
        if db.total_changes < self._due_changes:
            return
        if self._rows() > MOST_ROWS:
            query = "SELECT round FROM {} ORDER BY round DESC LIMIT 1 OFFSET ?"
            cut = max(db.value(query.format(table), MOST_ROWS // 4) or 0 for table in _TABLES)
            cut = min(cut, db.value("SELECT max(round) FROM rounds") or 0)
            cut = max(cut, facts.thinned_to_round or 0)
            stride = facts.thinning_stride or self._first_stride
            self._merge(cut, stride)
            while self._rows() > 0.75 * MOST_ROWS and stride < cut:
                self._merge(cut, stride := 2 * stride)
            facts.thinning_stride, facts.thinned_to_round = stride, cut
            db.commit()
        self._due_changes = db.total_changes + MOST_ROWS // 25

    def _rows(self) -> int:
        return max(self._db.value(f"SELECT count(*) FROM {table}") for table in _TABLES)

    def _merge(self, cut: int, stride: int) -> None:
        db = self._db
        kept = 1, self._facts.best_round or 0, db.value("SELECT max(round) FROM scores") or 0
        db.execute("DELETE FROM rounds WHERE round < ? AND round % ? AND round NOT IN (?, ?, ?)", (cut, stride, *kept))
        db.execute("DELETE FROM scores WHERE round > 0 AND round NOT IN (SELECT round FROM rounds)")
        columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info('answers') ORDER BY cid")]
        self._regroup("answers", ", ".join(map(_merged_answers, columns)), "phase, device", cut)
        keys, sums = "device, source, covers, estimated", "sum(joules), sum(metered_s), sum(above_idle_joules)"
        columns = f"{_STRETCH}, {keys}, {sums}, stage, resolved"
        self._regroup("energy", columns, f"{keys}, stage, resolved, above_idle_joules IS NULL", cut)

    def _regroup(self, table: str, columns: str, keys: str, cut: int) -> None:
        db, old = self._db, f"round BETWEEN 1 AND {cut}"
        db.execute(f"CREATE TEMP TABLE merging AS SELECT {columns} FROM {table} AS old WHERE {old} GROUP BY 1, {keys}")
        db.execute(f"DELETE FROM {table} WHERE {old}")
        db.execute(f"INSERT INTO {table} SELECT * FROM merging")
        db.execute("DROP TABLE merging")
