#!/usr/bin/env python3
"""Time whole commands on an input and on one ten times its size, and print rows of a Markdown table.

    commands.py PATH_OF_RHEPLICANT [NAME ...]

Each figure is the median of three runs, or one run if that takes over three seconds.
"""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import HERE, Cost, cost, duration, print_row

SAMPLES, CHANNELS = "--set grid.time.count={n}", "--set grid.freq.count={n}"
WIDE = "--set grid.freq.count=1000"
# The subcommand, the starter, its options, what `n` counts, and the smaller `n`.
JOBS = {
    "simulate": ("simulate", "tour", f"{WIDE} {SAMPLES}", "samples x 1000", 3000),
    "simulate_rhino": ("simulate", "tour", f"--format rhino {WIDE} {SAMPLES}", "samples x 1000", 3000),
    "check": ("check", "joint", f"{WIDE} {SAMPLES}", "samples x 1000", 700),
    "forecast": ("forecast", "foreground", f"{WIDE} {SAMPLES}", "samples x 1000", 700),
    "exact": ("run", "tour", f"{WIDE} {SAMPLES}", "samples x 1000", 700),
    "exact_wide": ("run", "tour", CHANNELS, "channels x 64", 300),
    "nuts": ("run", "foreground", f"--set grid.freq.count=100 {SAMPLES}", "samples x 100", 300),
    "map": ("run", "foreground", f"--engine map {WIDE} {SAMPLES}", "samples x 1000", 700),
    "vi": ("run", "foreground", f"--engine vi --set grid.freq.count=100 {SAMPLES}", "samples x 100", 300),
    "nested": ("run", "foreground", f"--engine nested --set grid.freq.count=100 {SAMPLES}", "samples x 100", 300),
    "joint": ("run", "joint", f"--set grid.freq.count=300 {SAMPLES}", "samples x 300", 700),
    "process": ("process", "night", SAMPLES, "samples x 4096", 720),
    "night": ("run", "night", SAMPLES, "samples x 4096", 720),
    "drift_scan": ("run", "drift_scan", CHANNELS, "channels x 48", 50),
    "smooth_receiver": ("run", "smooth_receiver", SAMPLES, "samples x 256", 400),
    "gain_steps": ("run", "gain_steps", CHANNELS, "channels x 256", 4),
    "train": ("train", "surrogate", SAMPLES, "samples x 64", 400),
    "campaign": ("campaign add", "campaign", "", "nights", 100),
}


def measure(program: str, name: str, n: int) -> Cost:
    action, starter, options, *_ = JOBS[name]
    example, runs = HERE.parent / "examples" / f"{starter}.toml", list[Cost]()
    while not runs or (len(runs) < 3 and runs[0].seconds < 3):
        with tempfile.TemporaryDirectory() as place:
            folder, words = Path(place), [example, *shlex.split(options.format(n=n))]
            if name == "campaign":
                simulate = [program, "simulate", str(example), "--count", str(n), "--out", "nights"]
                subprocess.run(simulate, cwd=folder, check=True, stdout=subprocess.DEVNULL)
                words = ["season.h5", example, "--data", "nights"]
            runs.append(cost([program, *action.split(), *map(str, words)], folder))
    return sorted(runs)[len(runs) // 2]


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    program = str(Path(sys.argv[1]).resolve())
    for name in sys.argv[2:] or JOBS:
        action, starter, _, unit, n = JOBS[name]
        small, large = (measure(program, name, count) for count in (n, 10 * n))
        shown = [f"{duration(one.seconds)}, {one.mib:.0f} MiB" for one in (small, large)]
        growth = [f"{after / before:.1f}" for before, after in zip(small, large, strict=True)]
        print_row(f"`{name}`", f"`{action} {starter}.toml`", f"{n} {unit}", *shown, *growth)


if __name__ == "__main__":
    main()
