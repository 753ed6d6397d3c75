#!/usr/bin/env python3
"""Measure the time and peak memory of `rheplicant campaign add` for 100 and 1000 nights.

    campaign.py PATH_OF_RHEPLICANT [--set KEY=VALUE ...]

The nights are those of examples/campaign.toml. Each figure is the median of five runs.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = str(Path(__file__).resolve().parent.parent / "examples" / "campaign.toml")


def measure(command: list[str]) -> tuple[float, float]:
    """The seconds, and the most MiB held."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"This failed: {command[:5]}")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    program, settings = sys.argv[1], sys.argv[2:]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        measure([program, "simulate", EXAMPLE, "--count", "1005", "--out", str(folder / "nights"), *settings])
        nights = sorted(str(path) for path in (folder / "nights").glob("waterfall*"))
        print("| Nights | Time per night | Peak memory | Archive | Adding one more |")
        print("|--:|--:|--:|--:|--:|")
        for count in (100, 1000):
            archives = [folder / f"{count}-{run}.h5" for run in range(5)]
            add = [[program, "campaign", "add", str(path), EXAMPLE, *settings, "--data"] for path in archives]
            seconds, peaks = zip(*(measure([*start, *nights[:count]]) for start in add), strict=True)
            size = archives[0].stat().st_size / 1024
            more = statistics.median(measure([*start, nights[-1]])[0] for start in add)
            each, peak = 1e3 * statistics.median(seconds) / count, statistics.median(peaks)
            print(f"| {count} | {each:.3f} ms | {peak:.1f} MiB | {size:.0f} KiB | {1e3 * more:.0f} ms |")


if __name__ == "__main__":
    main()
