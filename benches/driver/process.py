"""A child process that answers each line of JSON with another."""

import json
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self


class FailedError(Exception):
    """An engine could not do what it was asked."""


class Process:
    def __init__(self, command: Sequence[str | Path], environment: Mapping[str, str]) -> None:
        self.child = subprocess.Popen(
            command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

    def ask(self, **question: Any) -> dict[str, Any]:
        assert self.child.stdin and self.child.stdout
        print(json.dumps(question), file=self.child.stdin, flush=True)
        answer: dict[str, Any] = json.loads(self.child.stdout.readline() or '{"error": "the process died"}')
        if "error" in answer:
            raise FailedError(answer["error"])
        return answer

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.child.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.child.kill()
        self.child.wait()
