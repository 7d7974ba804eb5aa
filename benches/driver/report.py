"""Turns results into a Markdown table and a chart."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

HEADER = "| Work | Engine | Seconds | Requests | Peak MB | Note |\n|---|---|--:|--:|--:|---|"
CHARTED = ("Split ", "Refresh ", "Scan ")


@dataclass
class Result:
    work: str
    engine: str
    seconds: float
    requests: int
    peak_bytes: int
    note: str

    def line(self) -> str:
        seconds = f"{self.seconds:.3f}" if self.seconds < 10 else f"{self.seconds:.1f}"
        cells = [self.work, self.engine, seconds, f"{self.requests:,}", f"{self.peak_bytes / 1e6:,.0f}", self.note]
        return f"| {' | '.join(cells)} |"


def save(results: list[Result], path: Path) -> None:
    path.write_text(json.dumps(list(map(asdict, results)), indent=1))


def write(folder: Path, suites: list[str]) -> None:
    """Reports the last run of each suite."""
    paths = [path for suite in suites if (path := folder / f"{suite}.json").exists()]
    found = {path.stem: [Result(**fields) for fields in json.loads(path.read_text())] for path in paths}
    sections = [f"## {suite}\n\n{HEADER}\n" + "\n".join(map(Result.line, results)) for suite, results in found.items()]
    (folder / "results.md").write_text("\n\n".join(sections) + "\n")
    chart([result for results in found.values() for result in results], folder / "chart.svg")


def chart(results: list[Result], path: Path) -> None:
    """Sets mct beside the fastest peer, warm or not."""
    import matplotlib  # Imported late, as it would raise the peak memory of every child process.

    matplotlib.use("svg")
    matplotlib.rcParams["svg.fonttype"] = "none"
    from matplotlib import pyplot

    pairs = []
    for ours in results:
        peers = [peer for peer in results if peer.work == ours.work and not peer.engine.startswith("mct")]
        if ours.engine == "mct" and ours.work.startswith(CHARTED) and ",000" in ours.work and peers:
            pairs.append((ours, min(peers, key=lambda peer: peer.seconds)))
    figure, axes = pyplot.subplots(figsize=(10, 1 + 0.5 * len(pairs)))
    for row, pair in enumerate(pairs):
        for offset, result, colour in zip((-0.2, 0.2), pair, ("#1668b0", "#b5b5b5"), strict=True):
            bar = axes.barh(row + offset, result.seconds, 0.38, color=colour)
            axes.bar_label(bar, [f" {result.seconds:.3g} s, {result.engine}"], fontsize=9)
    axes.set_yticks(range(len(pairs)), [ours.work for ours, _ in pairs])
    axes.set(xscale="log", xlabel="Seconds (log scale)", xlim=(0.01, 5000))
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, bbox_inches="tight", metadata={"Date": None})
