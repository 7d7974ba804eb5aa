"""One job, with its intermediate results as stored tables, temporary tables and CTEs."""

from ..bench import Bench
from ..table import Table


def run(bench: Bench) -> None:
    table, warehouse = Table("s3://bench/t"), "s3://bench/warehouse"
    bench.fill(table, range(5_000))
    bench.shell(table.refreshed(), warehouse=warehouse)
    for count in (1, 5):
        steps = {"s0": "SELECT id % 1000 AS k, sum(id) AS v FROM t GROUP BY 1"}
        for step in range(1, count):
            steps[f"s{step}"] = f"SELECT a.k, a.v + b.v AS v FROM s{step - 1} a JOIN s{step - 1} b ON a.k = 999 - b.k"
        last = f"SELECT count(*) FROM s{count - 1} WHERE v >= (SELECT avg(v) FROM s{count - 1})"
        stored = "".join(f"CREATE TABLE {name} AS {sql};" for name, sql in steps.items())
        ways = {
            "stored tables": f"{stored} {last};" + "".join(f"DROP TABLE {name};" for name in steps),
            "temporary tables": stored.replace("TABLE", "TEMPORARY TABLE") + last,
            "CTEs": f"WITH {', '.join(f'{name} AS ({sql})' for name, sql in steps.items())} {last}",
        }
        for way, sql in ways.items():
            bench.record(
                f"Job with intermediate results: {count}", f"mct, {way}", bench.shell(sql, warehouse=warehouse)
            )
