#!/usr/bin/env python3
"""Time the plain joint calibration in NumPy beside `rheplicant run`, and print rows of a Markdown table.

    calibration.py PATH_OF_RHEPLICANT [CHANNELS ...]

Both read the simulated text files, solve, calibrate the open cable and write tables with errors. The command
also estimates the noise, draws from the posterior and writes its report.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.typing import NDArray
from timing import HERE, duration, print_row, ratio

EXAMPLE = HERE.parent / "examples" / "edges_calibration.toml"


def couplings(gamma: NDArray[Any], receiver: NDArray[Any]) -> NDArray[Any]:
    """The weights of the source and the three noise waves, over the receiver's accepted power."""
    accepted = 1 - abs(receiver) ** 2
    f = np.sqrt(accepted) / (1 - gamma * receiver)
    back = gamma * f
    parts = [(1 - abs(gamma) ** 2) * abs(f) ** 2, abs(back) ** 2, back.real, back.imag]
    return np.asarray(np.array(parts) / accepted)


def simulate(folder: Path, channels: int) -> None:
    mhz, x = np.linspace(50, 190, channels), np.linspace(-1, 1, channels)
    ends = [(0.002, 1), (0.005, 2), (0.92, 26), (-0.92, 26), (0.04, 5)]
    gammas = [size * np.exp(-2e-3j * np.pi * mhz * ns) for size, ns in ends]
    parts = [part for gamma in gammas for part in (gamma.real, gamma.imag)]
    np.savetxt(folder / "s11_modelled.txt", np.column_stack([mhz, *parts]), "%.12e")
    rng = np.random.default_rng(0)
    for name, gamma in zip(["amb", "hot", "open", "short"], gammas, strict=False):
        src, unc, cos, sin = couplings(gamma, gammas[4])
        seen = (393.22 if name == "hot" else 306.5) * src + (190 - 5 * x) * unc
        seen += (10 * x**2 - 15) * cos + 20 * x**3 * sin
        value = 300 + (seen - 307) / (1.2 - 0.1 * x) + rng.normal(0, 0.1, channels)
        np.savetxt(folder / f"sp{name}.txt", np.column_stack([mhz, value, x * 0 + 1]), "%.8f")


def solve(folder: Path, out: Path) -> NDArray[Any]:
    names, ambient, hot = ["amb", "hot"], 306.5, 393.22
    table = np.loadtxt(folder / "s11_modelled.txt")
    mhz, gammas = table[:, 0], (table[:, 1:11:2] + 1j * table[:, 2:11:2]).T
    x = 2 * (mhz - mhz[0]) / (mhz[-1] - mhz[0]) - 1
    bases = [legvander(x, 6)] * 5
    designs, known, sources = [], [], []
    for name, gamma in zip([*names, "open", "short"], gammas, strict=False):
        own, value = np.loadtxt(folder / f"sp{name}.txt", usecols=(0, 1), unpack=True)
        src, *back = couplings(gamma, gammas[4])
        weights = [value[np.searchsorted(own, mhz - 1e-5)] - 300, x * 0 - 1, *(-w for w in back)]
        designs.append(np.hstack([w[:, None] * b for w, b in zip(weights, bases, strict=True)]))
        known.append((hot if name == names[1] else ambient) * src - 300)
        sources.append(src)
    design, data = np.vstack(designs), np.hstack(known)
    mean, squares, *_ = np.linalg.lstsq(design, data)
    covariance = np.linalg.inv(design.T @ design) * squares[0] / (len(data) - len(mean))
    columns, start = [mhz], 0
    for basis in bases:
        part = slice(start, start := start + basis.shape[1])
        columns += [basis @ mean[part], np.sqrt((basis @ covariance[part, part] * basis).sum(1))]
    np.savetxt(out / "numpy_solution.csv", np.column_stack(columns), delimiter=",")
    modes = designs[2] @ np.linalg.cholesky(covariance) / sources[2][:, None]
    antenna = [mhz, (designs[2] @ mean + 300) / sources[2], np.linalg.norm(modes, axis=1)]
    np.savetxt(out / "numpy_calibrated.csv", np.column_stack(antenna), delimiter=",")
    np.save(out / "numpy_modes.npy", modes)
    return np.column_stack(columns[1::2])


def best(work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def compare(command: str, channels: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        simulate(folder, int(channels))
        run = [command, "run", str(EXAMPLE), "--data", name, "--out", name, "--force"]
        theirs = best(lambda: solve(folder, folder))
        ours = best(lambda: subprocess.run(run, check=True, capture_output=True))
        solution = np.loadtxt(folder / "solution.csv", delimiter=",", skiprows=1)[:, 1::2]
        gap = abs(solution - solve(folder, folder)).max()
        print_row(channels, "NumPy", duration(ours), duration(theirs), ratio(theirs / ours), f"{gap:.0e}")


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    for channels in sys.argv[2:] or ["3000", "30000"]:
        compare(sys.argv[1], channels)


if __name__ == "__main__":
    main()
