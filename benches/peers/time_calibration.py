"""Times the plain joint calibration in NumPy, beside `rheplicant run` on the same folder.

    time_calibration.py RHEPLICANT edges3 FOLDER    # or low2015
    time_calibration.py RHEPLICANT simulated CHANNELS

Both read the text files, solve, calibrate the open cable and write tables with errors. The command
also estimates the noise, draws from the posterior and writes its report.
"""

import json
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

EXAMPLES = Path(__file__).parents[2] / "examples"
EDGES3 = ("", "s11_modelled", ["amb", "hot"], [306.5, 393.22], 7, 7, (0, np.inf))
LOW2015 = ("_2015", "s11_modelled_alan", ["ambient", "hot_load"], [296, 399], 6, 5, (50, 100))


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


def solve(folder: Path, out: Path, layout: tuple[Any, ...]) -> NDArray[Any]:
    _, models, names, (ambient, hot), scale, waves, (low, high) = layout
    table = np.loadtxt(folder / f"{models}.txt")
    table = table[(table[:, 0] >= low) & (table[:, 0] <= high)]
    mhz, gammas = table[:, 0], (table[:, 1:11:2] + 1j * table[:, 2:11:2]).T
    x = 2 * (mhz - mhz[0]) / (mhz[-1] - mhz[0]) - 1
    bases = [legvander(x, terms - 1) for terms in [scale] * 2 + [waves] * 3]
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
    return round(min(seconds), 3)


def main() -> None:
    command, kind, argument = sys.argv[1:]
    layout = LOW2015 if kind == "low2015" else EDGES3
    with tempfile.TemporaryDirectory() as name:
        out = Path(name)
        folder = out if kind == "simulated" else Path(argument)
        if kind == "simulated":
            simulate(folder, int(argument))
        example = EXAMPLES / f"edges_calibration{layout[0]}.toml"
        run = [command, "run", str(example), "--data", str(folder), "--out", name, "--force"]
        choosing = [*run, "--set=calibration.terms=auto", "--set=calibration.weighting=noise"]
        times = {
            "numpy_s": best(lambda: solve(folder, out, layout)),
            "choosing_s": best(lambda: subprocess.run(choosing, check=True, capture_output=True)),
            "plain_s": best(lambda: subprocess.run(run, check=True, capture_output=True)),
        }
        ours = np.loadtxt(out / "solution.csv", delimiter=",", skiprows=1)[:, 1::2]
        gap = abs(ours - solve(folder, out, layout)).max()
        print(json.dumps({"channels": len(ours), **times, "largest_difference": gap}))


if __name__ == "__main__":
    main()
