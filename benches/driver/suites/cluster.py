"""A scan on one worker and on three, each with the same cap on requests in flight."""

import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ..bench import Bench, median_of
from ..table import Table

CAP = 64


@contextmanager
def workers(bench: Bench, count: int) -> Iterator[str]:
    """Gives their addresses, as `--workers` takes them."""
    command = [str(bench.binaries / "mct"), "worker", "--listen", "127.0.0.1:0"]
    children = [
        subprocess.Popen(command, env=bench.environment, stderr=subprocess.PIPE, text=True) for _ in range(count)
    ]
    try:
        yield ",".join(
            re.findall(r"127\.0\.0\.1:\d+", child.stderr.readline())[0] for child in children if child.stderr
        )
    finally:
        for child in children:
            child.kill()
            child.wait()


def run(bench: Bench) -> None:
    table, files = Table("s3://bench/t"), 20_000
    bench.fill(table, range(files))
    bench.shell(table.refreshed())
    query = f"SET mct.max_requests = {CAP}; SELECT sum(id) FROM t"
    for count in (1, 3):
        with workers(bench, count) as addresses:
            scan = median_of(3, partial(bench.shell, query, "--workers", addresses))
        bench.record(f"Read {files:,} files, {CAP} requests at a time in each process", f"mct, workers: {count}", scan)
