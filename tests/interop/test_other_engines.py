"""Other engines read what the shell writes. `$MCT` is the shell."""

import datetime
import json
import os
import subprocess
from decimal import Decimal

import duckdb
import polars
import pyarrow
import pyarrow.csv
import pyarrow.dataset
import pytest
from deltalake import DeltaTable


@pytest.fixture
def mct(tmp_path):
    def run(sql):
        command = [os.environ["MCT"], "--warehouse", "warehouse", "--format", "ndjson", "-c", sql]
        return [json.loads(line) for line in subprocess.check_output(command, cwd=tmp_path).splitlines()]

    return run


def test_deltalake_sees_the_rows_of_mct_files(mct, tmp_path):
    (data := tmp_path / "data").mkdir()
    mct("CREATE EXTERNAL TABLE t (n INT) LOCATION 'data' TBLPROPERTIES ('metadata.cache.mode' = 'manual')")
    (log,) = tmp_path.glob("warehouse/_caches/*/manifest")
    # Enough commits for merges, a checkpoint and the expiry of the log before it.
    for step in range(60):
        (data / f"文件 {step}").write_text(f"{step}\n")
        (data / f"文件 {step - 7}").unlink(missing_ok=True)
        mct("ALTER TABLE t REFRESH METADATA")
        if step == 30:
            mct("ANALYZE TABLE t COMPUTE STATISTICS; CALL system.rewrite_data_files('t')")
        if step == 55:
            mct("ALTER TABLE t SET TBLPROPERTIES ('metadata.retention.grace.seconds' = 0)")
            mct("CALL system.expire_snapshots(table => 't', older_than => '2999-01-01')")
        if step % 10 in (0, 9):
            theirs = DeltaTable(log).to_pyarrow_table(columns=["key", "size", "etag"]).sort_by("key").to_pylist()
            assert theirs == mct("SELECT key, size, etag FROM mct_files('t') ORDER BY key")
            assert len(theirs) == min(step + 1, 7)


def cached_table(mct, tmp_path):
    """Makes the table `t` over an empty folder, and returns that folder and the Delta table's."""
    (data := tmp_path / "data").mkdir()
    properties = "'metadata.cache.mode' = 'manual', 'metadata.retention.grace.seconds' = 0"
    mct(f"CREATE EXTERNAL TABLE t (n INT) LOCATION 'data' TBLPROPERTIES ({properties})")
    (manifest,) = tmp_path.glob("warehouse/_caches/*/manifest")
    return data, manifest


def expire_and_keep_only_the_checkpoint(mct, manifest):
    """Expires all but the latest version, deletes its commit too, and returns that version."""
    mct("CALL system.expire_snapshots(table => 't', older_than => '2999-01-01')")
    checkpoint, commit = sorted((manifest / "_delta_log").iterdir())
    assert checkpoint.name == f"{commit.stem}.checkpoint.parquet"
    assert keys_in(DeltaTable(manifest)) == [row["key"] for row in mct("SELECT key FROM mct_files('t') ORDER BY key")]
    commit.unlink()
    return int(commit.stem)


def keys_in(table, **options):
    return sorted(table.to_pyarrow_table(**options)["key"].to_pylist())


def test_deltalake_reads_a_cache_from_its_checkpoint_alone(mct, tmp_path):
    data, manifest = cached_table(mct, tmp_path)
    for name in ("a", "b c", "文"):
        (data / name).write_text("1\n")
        mct("ALTER TABLE t REFRESH METADATA")
    (data / "a").unlink()
    mct("ALTER TABLE t REFRESH METADATA; ANALYZE TABLE t COMPUTE STATISTICS FOR ALL COLUMNS")
    before = DeltaTable(manifest)
    rows = before.to_pyarrow_table().sort_by("key")

    version = expire_and_keep_only_the_checkpoint(mct, manifest)
    table = DeltaTable(manifest)
    assert table.version() == version
    assert table.metadata().id == before.metadata().id
    assert (table.protocol().min_reader_version, table.protocol().min_writer_version) == (1, 2)
    assert table.to_pyarrow_table().sort_by("key") == rows
    assert keys_in(table) == ["b c", "文"]
    # This one is pruned by the checkpoint's statistics.
    assert keys_in(table, filters=[("key", "=", "文")]) == ["文"]


def test_deltalake_reads_a_cache_with_no_files(mct, tmp_path):
    data, manifest = cached_table(mct, tmp_path)
    columns = ["key", "size", "type", "last_modified", "storage_class", "etag"]
    new = DeltaTable(manifest).to_pyarrow_table()
    assert (new.num_rows, new.column_names) == (0, columns)

    (data / "a").write_text("1\n")
    mct("ALTER TABLE t REFRESH METADATA")
    (data / "a").unlink()
    mct("ALTER TABLE t REFRESH METADATA")
    assert keys_in(DeltaTable(manifest)) == []

    expire_and_keep_only_the_checkpoint(mct, manifest)
    emptied = DeltaTable(manifest).to_pyarrow_table()
    assert (emptied.num_rows, emptied.column_names) == (0, columns)


FLAT = {"id": 1, "name": '李, "雷"', "price": Decimal("10.50"), "born": datetime.date(1999, 12, 31), "p": "a/b"}
NESTED = {"seen": datetime.datetime(2024, 3, 10, 2, 30, 0, 123456), "tags": ["a", None], "place": {"city": "Oslo"}}


def text_format(**parsing):
    types = {"id": pyarrow.int32(), "price": pyarrow.decimal128(6, 2), "born": pyarrow.date32()}
    return pyarrow.dataset.CsvFileFormat(
        pyarrow.csv.ParseOptions(**parsing),
        read_options=pyarrow.csv.ReadOptions(column_names=list(FLAT)[:-1]),
        convert_options=pyarrow.csv.ConvertOptions(column_types=types),
    )


@pytest.mark.parametrize(
    ("stored_as", "reader"),
    [
        ("PARQUET", "parquet"),
        ("ORC", "orc"),
        ("JSON", "json"),
        ("CSV", text_format()),
        ("TSV", text_format(delimiter="\t")),
        ("TEXTFILE", text_format(delimiter="\x01", quote_char=False)),
    ],
)
def test_pyarrow_reads_every_format(mct, tmp_path, stored_as, reader):
    columns, values, expected = "id INT, name STRING, price DECIMAL(6,2), born DATE", "", FLAT
    if stored_as in ("PARQUET", "ORC"):
        columns += ", seen TIMESTAMP, tags ARRAY<STRING>, place STRUCT<city:STRING>"
        values, expected = "'2024-03-10 02:30:00.123456', ['a', NULL], named_struct('city', 'Oslo'),", FLAT | NESTED
    if stored_as == "JSON":
        expected = FLAT | {"price": 10.5, "born": datetime.datetime(1999, 12, 31)}
    mct(
        f"""CREATE EXTERNAL TABLE t ({columns}) PARTITIONED BY (p STRING) STORED AS {stored_as} LOCATION 'data';
            INSERT INTO t SELECT 1, '李, "雷"', 10.5, '1999-12-31', {values} 'a/b'"""
    )
    files = pyarrow.dataset.dataset(tmp_path / "data", format=reader, partitioning="hive")
    assert files.to_table().to_pylist() == [expected]


@pytest.mark.parametrize("stored_as", ["JSON", "PARQUET", "CSV"])
def test_a_pattern_in_duckdb_finds_only_the_rows(mct, tmp_path, stored_as):
    write_twice(mct, stored_as)
    files = tmp_path / "data" / "**" / f"*.{stored_as.lower()}"
    assert duckdb.sql(f"SELECT * FROM '{files}' ORDER BY ALL").fetchall() == [(2, 2), (3, 1)]


def test_polars_reads_a_partitioned_folder(mct, tmp_path):
    write_twice(mct, "PARQUET")
    assert polars.scan_parquet(tmp_path / "data").sort("n").collect().rows() == [(2, 2), (3, 1)]


def write_twice(mct, stored_as):
    mct(
        f"""CREATE EXTERNAL TABLE t (n INT) PARTITIONED BY (p INT) STORED AS {stored_as} LOCATION 'data';
            INSERT INTO t VALUES (1, 1), (2, 2); INSERT OVERWRITE TABLE t VALUES (3, 1)"""
    )
