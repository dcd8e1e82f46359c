"""analyses.py REPORT TABLES [RESULTS]: holds the SQL analyses against the report's JSON.

DuckDB runs them on the Parquet tables, unless another engine has left its results.
"""

import json
import sys
from collections import Counter
from pathlib import Path

import duckdb
from rankscope import sql

report, tables, *results = json.loads(Path(sys.argv[1]).read_text()), *sys.argv[2:]
for table in sql.TABLES:
    duckdb.read_parquet(f"{tables}/{table}/*.parquet").create_view(table)


def rows(analysis):
    query = f"FROM '{results[0]}/{analysis}/*.parquet'" if results else sql.text(analysis)
    return sorted(duckdb.sql(query).fetchall())


def known(table, keys):
    return sorted(tuple(row[key] for key in keys.split()) for row in report[table])


def assert_same(found, wanted):
    assert found == wanted, sorted(set(found) ^ set(wanted))[:12]


assert_same(rows("profile"), known("calls", "rank name count time_ns bytes_sent bytes_received"))
assert_same(rows("traffic"), known("traffic", "from to messages bytes"))

found, wanted = Counter(), Counter()
for _, name, _, waiting in rows("collective_waits"):
    found[name] += waiting
for name, waiting in known("wait_sites", "name collective_ns"):
    wanted[name] += waiting
# Between hosts, the two may put moments that are microseconds apart in different orders.
allowed = 0.01 if len(report["clocks"]) > 1 else 0
# The report also counts as waiting the transfers that a rank without a core has held up.
lives = {rank["rank"]: rank["wall_ns"] for rank in report["ranks"]}
is_starved = any(
    row["no_core_in_calls_ns"] > lives[row["rank"]] / 10 for row in report["thread_times"]
)
for name, waiting in found.items():
    more = wanted[name] - waiting
    assert -more <= allowed * waiting, (name, waiting, wanted[name])
    assert is_starved or more <= allowed * waiting, (name, waiting, wanted[name])
print(found.total())
