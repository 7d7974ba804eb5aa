"""Runs the shell, and the workers that it spreads queries over."""

import re
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

SCRIPT_TIMEOUT_SECONDS = 300
ANNOUNCEMENT = "listening on "
# Follows each statement of a script, to show where its rows end.
END_STATEMENT = "SELECT 0 AS __end"
END_LINE = b'{"__end":0}\n'
# The shell may decline a correlated subquery, if it says so in these words.
REFUSED_CORRELATION = re.compile(r"not (supported|implemented).*(subquery|correlat|outer ?reference)", re.IGNORECASE)

PARTITIONS = (1, 2, 2, 5)
SPLIT_BYTES = (2 << 20, 70000, 4096)

# The lines of JSON that a statement printed, or its error.
Outcome = list[bytes] | str


def random_settings(seed: int) -> list[str]:
    rng = Random(f"settings {seed}")
    return [
        f"SET datafusion.execution.batch_size = {rng.choice([8192, 8192, 1000, 333])}",
        f"SET datafusion.execution.target_partitions = {rng.choice(PARTITIONS)}",
        f"SET mct.split_bytes = {rng.choice(SPLIT_BYTES)}",
    ]


@dataclass(frozen=True)
class Shell:
    program: Path
    folder: Path
    settings: Sequence[str]
    workers: Sequence[str]

    def run(self, statements: Sequence[str], setup: Sequence[str] = ()) -> list[Outcome]:
        """Gives each statement's outcome. An error ends a session, so the rest run in a new one, after `setup`."""
        preamble = ";\n".join([*self.settings, *setup])
        outcomes: list[Outcome] = []
        while remaining := statements[len(outcomes) :]:
            finished, error = self._run_session([preamble, *remaining])
            if not finished:
                return outcomes + [f"in the setup, {error}"] * len(remaining)
            outcomes += finished[1:]
            if len(outcomes) < len(statements):
                outcomes.append(error)
        return outcomes

    def _run_session(self, statements: Sequence[str]) -> tuple[list[list[bytes]], str]:
        """Gives the lines of the statements that finished, and why the next one, if any, did not."""
        command = [str(self.program), "--warehouse", "warehouse", "--format", "ndjson"]
        if self.workers:
            command += ["--workers", ",".join(self.workers)]
        script = "".join(f"{sql};\n{END_STATEMENT};\n" for sql in statements).encode()
        try:
            done = subprocess.run(
                command, input=script, capture_output=True, cwd=self.folder, timeout=SCRIPT_TIMEOUT_SECONDS
            )
            output = done.stdout
            error = f"exit {done.returncode}: {done.stderr.decode(errors='replace').split('Error: ')[-1].strip()}"
        except subprocess.TimeoutExpired as late:
            output = late.stdout or b""
            error = "timed out"
        return [part.splitlines() for part in output.split(END_LINE)[:-1]], error


@dataclass(frozen=True)
class Workers:
    processes: Sequence[subprocess.Popen[str]]
    addresses: Sequence[str]

    @staticmethod
    @contextmanager
    def start(program: Path, count: int) -> Iterator["Workers"]:
        """Starts workers on free ports of loopback, and stops them when the block ends."""
        with ExitStack() as cleanup:
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="differential-workers-"))
            command = [str(program), "worker", "--listen", "127.0.0.1:0"]
            processes = []
            for _ in range(count):
                process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True, errors="replace", cwd=folder)
                cleanup.callback(stop, process)
                processes.append(process)
            yield Workers(processes, [announced_address(process) for process in processes])

    def require_alive(self) -> None:
        """The shell leaves out a worker that is down, so a crash could otherwise go unseen."""
        for process, address in zip(self.processes, self.addresses, strict=True):
            if process.poll() is not None:
                sys.exit(f"the worker at {address} exited with status {process.returncode}")


def announced_address(worker: subprocess.Popen[str]) -> str:
    """Waits until the worker listens. What it says after that, such as a panic, goes to our stderr."""
    assert worker.stderr is not None
    said = ""
    for line in worker.stderr:
        if ANNOUNCEMENT in line:
            threading.Thread(target=sys.stderr.writelines, args=[worker.stderr], daemon=True).start()
            return line.partition(ANNOUNCEMENT)[2].strip()
        said += line
    sys.exit(f"a worker did not start: {said}")


def stop(process: subprocess.Popen[str]) -> None:
    process.kill()
    process.wait()
