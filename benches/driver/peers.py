"""Runs one peer in a process of its own, at its defaults or tuned."""

import importlib.resources
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

from .table import Table

Query = Callable[[str, bool], Any]
"""Takes SQL and whether to stop at the list of files. Returns rows."""
Connect = Callable[[Sequence[Table], bool], Query]

REMOTE_PARALLELISM = 512


def is_remote(tables: Sequence[Table]) -> bool:
    return any(table.location.startswith("s3://") for table in tables)


def rows_of(arrow_table: Any) -> Any:
    return zip(*(column.to_pylist() for column in arrow_table.columns), strict=True)


def datafusion() -> Connect:
    import pyarrow  # noqa: F401  Its import is not part of the first query.
    from datafusion import SessionConfig, SessionContext
    from datafusion.object_store import AmazonS3

    def connect(tables: Sequence[Table], tuned: bool) -> Query:
        config = SessionConfig()
        if tuned:
            # Joins need statistics, and suffer from hundreds of partitions.
            has_joins = len(tables) > 1
            config = config.set("datafusion.execution.collect_statistics", str(has_joins).lower())
            if is_remote(tables):
                config = config.with_target_partitions(128 if has_joins else REMOTE_PARALLELISM)
                config = config.set("datafusion.execution.meta_fetch_concurrency", str(REMOTE_PARALLELISM))
        context = SessionContext(config)
        keys = {name: os.environ[f"AWS_{name.upper()}"] for name in ("access_key_id", "secret_access_key", "region")}
        store = AmazonS3("bench", endpoint=os.environ["AWS_ENDPOINT_URL"], allow_http=True, **keys)
        context.register_object_store("s3://", store, None)
        if tuned:
            for cache in ("list_files_cache_limit", "metadata_cache_limit", "file_statistics_cache_limit"):
                context.sql(f"SET datafusion.runtime.{cache} = '4G'")
        for table in tables:
            context.sql(table.listing_table())

        def query(sql: str, plan_only: bool) -> Any:
            frame = context.sql(sql)
            if plan_only:
                frame.execution_plan()
                return []
            return [row for batch in frame.collect() for row in rows_of(batch)]

        return query

    return connect


def duckdb_with(extension: str) -> Any:
    import duckdb

    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    package = importlib.resources.files(f"duckdb_extension_{extension}")
    connection.load_extension(str(package / "extensions" / f"v{duckdb.__version__}" / f"{extension}.duckdb_extension"))
    return connection


def duckdb() -> Connect:
    connection = duckdb_with("httpfs")

    def connect(tables: Sequence[Table], tuned: bool) -> Query:
        connection.execute(
            "CREATE SECRET (TYPE s3, KEY_ID ?, SECRET ?, ENDPOINT ?, URL_STYLE 'path', USE_SSL false)",
            [
                os.environ["AWS_ACCESS_KEY_ID"],
                os.environ["AWS_SECRET_ACCESS_KEY"],
                os.environ["AWS_ENDPOINT_URL"].removeprefix("http://"),
            ],
        )
        connection.execute("SET enable_progress_bar = false")
        if tuned:
            connection.execute("SET enable_http_metadata_cache = true; SET parquet_metadata_cache = true")
            if is_remote(tables):
                connection.execute("SET threads = 128")
        for table in tables:
            columns = f", columns = { {name: kind for name, kind in table.columns} }"
            options = {"json": f", format = 'newline_delimited'{columns}", "csv": f", header = false{columns}"}
            pattern = f"{table.location}/{'*/' * len(table.partitions)}*.{table.format}"
            source = f"read_{table.format}('{pattern}'{options.get(table.format, '')})"
            connection.execute(f"CREATE VIEW {table.name} AS FROM {source}")
        return lambda sql, _: connection.execute(sql).fetchall()

    return connect


def polars() -> Connect:
    import polars

    def connect(tables: Sequence[Table], tuned: bool) -> Query:
        if tuned and is_remote(tables):
            for limit in ("CONCURRENCY_BUDGET", "MAX_CONCURRENT_SCANS", "ROW_GROUP_PREFETCH_SIZE"):
                os.environ[f"POLARS_{limit}"] = str(REMOTE_PARALLELISM)
        context = polars.SQLContext()
        for table in tables:
            scan: Any = polars.scan_ndjson if table.format == "json" else polars.scan_parquet
            schema = {name: polars.Int64 if kind == "BIGINT" else polars.String for name, kind in table.columns}
            keys = {name.lower(): value for name, value in os.environ.items() if name.startswith("AWS_")}
            options = keys if is_remote(tables) else None
            context.register(table.name, scan(f"{table.location}/", schema=schema, storage_options=options))
        return lambda sql, _: context.execute(sql).collect().rows()

    return connect


def pyarrow() -> Connect:
    """Reads the files, and leaves the SQL over them to DuckDB."""
    import duckdb
    from pyarrow import dataset

    def connect(tables: Sequence[Table], tuned: bool) -> Query:
        (table,) = tables
        files = dataset.dataset(table.location, format=table.format)

        def query(sql: str, _: bool) -> Any:
            columns = [name for name, _ in table.columns if name in sql]
            rows = files.to_table(columns=columns, fragment_readahead=64 if tuned else 4)
            return duckdb.from_arrow(rows).query(table.name, sql).fetchall()

        return query

    return connect


def delta() -> Connect:
    """Lists the files of a Delta table. The SQL is a predicate, or empty."""
    from deltalake import DeltaTable

    def connect(tables: Sequence[Table], _: bool) -> Query:
        table = DeltaTable(tables[0].location)

        def query(predicate: str, _: bool) -> Any:
            if predicate:
                return [[len(table.file_uris(file_pruning_predicate=predicate))]]
            return [[table.get_add_actions(flatten=True).num_rows]]

        return query

    return connect


def tpcds_texts() -> Connect:
    return lambda *_: lambda sql, _: duckdb_with("tpcds").execute(sql).fetchall()


def main() -> None:
    setup = json.loads(sys.argv[1])
    engines = {"DataFusion": datafusion, "DuckDB": duckdb, "Polars": polars, "pyarrow": pyarrow, "delta-rs": delta}
    connect, query = (engines | {"tpcds": tpcds_texts})[setup["engine"]](), None
    for line in sys.stdin:
        question, began = json.loads(line), time.perf_counter()
        try:
            query = query or connect([Table(**fields) for fields in setup["tables"]], setup["tuned"])
            rows = list(query(question["sql"], question.get("plan_only", False)))
            answer: dict[str, Any] = {"seconds": time.perf_counter() - began, "rows": rows}
        except Exception as error:
            answer = {"error": str(error)}
        print(json.dumps(answer, default=str), flush=True)


if __name__ == "__main__":
    main()
