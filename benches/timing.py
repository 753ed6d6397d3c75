"""What the benchmark scripts share."""

import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent


class Cost(NamedTuple):
    seconds: float
    mib: float


def cost(command: Sequence[str | Path], folder: Path | None = None) -> Cost:
    """The time from start to exit, and the most memory held."""
    start = time.perf_counter()
    child = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"This ended with status {os.waitstatus_to_exitcode(status)}: {command[:12]}")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def duration(seconds: float) -> str:
    """A time to three figures, in a fitting unit."""
    size, unit = next((pair for pair in [(1.0, "s"), (1e-3, "ms")] if seconds >= 0.9995 * pair[0]), (1e-6, "us"))
    return f"{seconds / size:.3g} {unit}"


def ratio(value: float) -> str:
    return f"{value:.1f}" if value < 100 else f"{float(f'{value:.3g}'):.0f}"


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
