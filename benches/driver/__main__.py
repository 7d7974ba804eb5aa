"""The command line of `benches/run`."""

import argparse
import os
import tempfile
from pathlib import Path

from . import report
from .bench import Bench
from .suites import cluster, jobs, large, listing, month, scans, statistics, tpcds, wide

SUITES = {
    "listing": listing.run,
    "scans": scans.run,
    "statistics": statistics.run,
    "large": large.run,
    "tpcds": tpcds.run,
    "tpcds-s3": tpcds.run_partitioned_on_s3,
    "jobs": jobs.run,
    "cluster": cluster.run,
    "month": month.run,
    "wide": wide.run,
}
QUICK = ["listing", "scans", "statistics", "jobs"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run", description=__doc__)
    parser.add_argument("suites", nargs="*", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--full", action="store_true", help="every suite, up to ten million files")
    parser.add_argument("--out", type=Path, help="where the table and the chart go (default: target/bench)")
    tpcds.add_arguments(parser)
    options = parser.parse_args()
    if unknown := set(options.suites) - SUITES.keys():
        parser.error(f"no suite is named {unknown.pop()}")
    target = Path(os.environ["CARGO_TARGET_DIR"]).resolve()
    out = options.out or target / "bench"
    out.mkdir(parents=True, exist_ok=True)
    for name in options.suites or (SUITES if options.full else QUICK):
        with tempfile.TemporaryDirectory() as scratch, Bench(target / "release", Path(scratch), options) as bench:
            SUITES[name](bench)
            report.save(bench.results, out / f"{name}.json")
    report.write(out, list(SUITES))
    print(f"The table and the chart are in {out}")


main()
