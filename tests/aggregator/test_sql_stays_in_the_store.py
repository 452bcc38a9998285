"""Only `aggregator/store/` knows the tables, so a change of format is made in one folder."""

import re

import pytest

from support.paths import ROOT

SOURCE = ("aggregator", "benchmarks", "cli", "core", "edge_client", "export", "flashing", "models", "simulation")
STORE = ROOT / "aggregator/store"
SQL = re.compile(
    r"\bsqlite3\b|\._db\b|"
    r"\b(SELECT|PRAGMA|(INSERT|REPLACE) INTO|DELETE FROM|UPDATE \w+ SET|(CREATE|ALTER|DROP) TABLE)\s"
)


def files_with_sql(folder):
    return [path for path in folder.rglob("*.py") if SQL.search(path.read_text())]


@pytest.mark.parametrize("folder", SOURCE)
def test_no_sql_outside_the_store(folder):
    assert (ROOT / folder).is_dir()
    assert [path for path in files_with_sql(ROOT / folder) if not path.is_relative_to(STORE)] == []


def test_the_search_finds_the_stores_own_sql():
    assert {STORE / "schema.py", STORE / "tables/events.py"} <= set(files_with_sql(STORE))
