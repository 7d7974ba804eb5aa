"""A scan on one worker and on three, each with the same cap on requests in flight."""

import re
import socket
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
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


def relay(address: str, sent: list[int]) -> str:
    """Another address for a worker, at which the bytes sent to it are counted."""
    listener = socket.create_server(("127.0.0.1", 0))

    def copy(source: socket.socket, target: socket.socket, counts: list[int]) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                counts.append(len(data))
                target.sendall(data)

    def accept() -> None:
        while True:
            near, far = listener.accept()[0], socket.create_connection(("127.0.0.1", int(address.split(":")[1])))
            threading.Thread(target=copy, args=(near, far, sent), daemon=True).start()
            threading.Thread(target=copy, args=(far, near, []), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()
    return f"127.0.0.1:{listener.getsockname()[1]}"


def plan_size(bench: Bench, files: int) -> None:
    sent: list[int] = []
    with workers(bench, 3) as addresses:
        relays = ",".join(relay(address, sent) for address in addresses.split(","))
        first = bench.shell("SELECT dt FROM t WHERE id % 2 = 0 LIMIT 1", "--workers", relays)
    bench.record(f"First row of {files:,} files", "mct, 3 workers", first, f"{sum(sent) / 1000:.0f} kB sent to them")


def run(bench: Bench) -> None:
    table, files = Table("s3://bench/t"), 20_000
    bench.fill(table, range(files))
    bench.shell(table.refreshed())
    query = f"SET mct.max_requests = {CAP}; SELECT sum(id) FROM t"
    for count in (1, 3):
        with workers(bench, count) as addresses:
            scan = median_of(3, partial(bench.shell, query, "--workers", addresses))
        bench.record(f"Read {files:,} files, {CAP} requests at a time in each process", f"mct, workers: {count}", scan)
