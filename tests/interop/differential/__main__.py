"""The command line: plays rounds, and prints running totals."""

import argparse
import shutil
import signal
import sys
import tempfile
from collections import Counter
from pathlib import Path

import differential

from .files_round import FilesRound
from .grammar_round import GrammarRound
from .plans_round import PlansRound
from .round import Round
from .shell import Shell, Workers, random_settings
from .sql_round import SqlRound

ROUNDS: dict[str, type[Round]] = {"files": FilesRound, "plans": PlansRound, "sql": SqlRound, "grammar": GrammarRound}
# Files get two turns, because one such round sees only one format and a few types.
ROTATION = ("plans", "files", "sql", "files", "grammar")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="differential", description=differential.__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--mct", required=True, type=Path, metavar="BIN", help="the shell to test")
    parser.add_argument("--seed", type=int, default=1, metavar="N", help="the first round's seed")
    parser.add_argument("--rounds", type=int, default=10, metavar="N", help="how many rounds to play")
    parser.add_argument("--kind", choices=ROUNDS, help="play only this kind of round, where they would alternate")
    parser.add_argument("--workers", type=int, default=0, metavar="N", help="run queries on N workers on loopback")
    parser.add_argument(
        "--max-file-rows", type=int, default=sys.maxsize, metavar="N", help="cut large files short, for a slow build"
    )
    return parser.parse_args()


def play(arguments: argparse.Namespace, seed: int, workers: Workers, counts: Counter[str]) -> None:
    kind = arguments.kind or ROTATION[seed % len(ROTATION)]
    folder = Path(tempfile.mkdtemp(prefix=f"differential-{kind}-{seed}-"))
    settings = random_settings(seed)
    shell = Shell(arguments.mct, folder, settings, workers.addresses)
    current = ROUNDS[kind](shell, seed, arguments.max_file_rows, counts)
    current.play()
    counts["rounds"] += 1
    if current.mismatches:
        counts["failed rounds"] += 1
        print(f"seed {seed} ({kind}): {current.mismatches} mismatches, kept in {folder}", flush=True)
    else:
        shutil.rmtree(folder)


def main() -> int:
    arguments = parse_arguments()
    arguments.mct = arguments.mct.resolve()
    # Unwind as after Ctrl-C, so that the workers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    counts: Counter[str] = Counter()
    with Workers.start(arguments.mct, arguments.workers) as workers:
        for seed in range(arguments.seed, arguments.seed + arguments.rounds):
            play(arguments, seed, workers, counts)
            totals = ", ".join(f"{count} {name}" for name, count in counts.items())
            print(f"through seed {seed}: {totals}", flush=True)
            workers.require_alive()
    return 1 if counts["failed rounds"] else 0


if __name__ == "__main__":
    sys.exit(main())
