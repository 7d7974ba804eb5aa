"""A short run of the `differential` package, with fixed seeds. `$MCT` is the shell."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# Enough for several batches and pages in a file, and few enough for a debug build.
MAX_FILE_ROWS = 2500


@pytest.mark.parametrize(
    ("kind", "seed", "rounds", "workers"),
    [
        ("files", 7, 3, 0),  # ORC, Parquet with NaNs, and JSON.
        ("plans", 1, 2, 0),
        ("sql", 2, 3, 0),
        ("grammar", 1, 1, 0),
        ("files", 14, 1, 3),
        ("plans", 4, 1, 3),
        ("sql", 8, 1, 3),
        ("grammar", 2, 1, 3),
    ],
)
def test_random_queries_agree_with_duckdb(tmp_path, kind, seed, rounds, workers):
    command = [sys.executable, "-m", "differential", "--mct", Path(os.environ["MCT"]).resolve(), "--kind", kind]
    command += [f"--seed={seed}", f"--rounds={rounds}", f"--workers={workers}", f"--max-file-rows={MAX_FILE_ROWS}"]
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    done = subprocess.run(command, cwd=Path(__file__).parent, env=environment, stdout=subprocess.PIPE, text=True)
    assert done.returncode == 0, done.stdout
    totals = done.stdout.splitlines()[-1]
    assert f" {rounds} rounds" in totals
    assert "against DuckDB" in totals
