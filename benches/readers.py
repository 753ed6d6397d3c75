#!/usr/bin/env python3
"""Time `rheplicant inspect` on large instrument files, beside the Python readers, and print rows of a table.

    readers.py PATH_OF_RHEPLICANT [FILE ...]

Ours is the whole command, start-up and statistics included. A peer's is the call alone.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import cost, duration, print_row, ratio

REPEATS = 5

SWEEP = """
import numpy as np
rows = np.random.default_rng(1).uniform(-0.7, 0.7, (200_001, 9))
rows[:, 0] = np.linspace(40e6, 200e6, len(rows))
np.savetxt(path, rows, fmt="%.12e", header="Hz S RI R 50")
"""

NIGHT = """
import h5py, numpy as np
time = 1.75e9 + 3.0 * np.arange(7200)
with h5py.File(path, "w") as f:
    power = np.random.default_rng(1).uniform(1, 2, (7200, 4096))
    f.create_dataset("sdr/sdr_waterfall", data=power.astype("{dtype}"), {storage})
    f["sdr/sdr_freqs"] = np.linspace(60, 85, 4096)
    f["sdr/sdr_times"] = time
    f["switches/switch_times"] = time[1::10]
    f["switches/switch_states"] = np.array(["antenna", "load"] * 360, dtype="S")
"""

MAP = """
import healpy as hp, numpy as np
maps = np.random.default_rng(1).uniform(10, 100, (3, 12 * 1024**2))
hp.write_map(path, maps, nest={nest}, coord="G", dtype=np.float32)
"""

FAR_FIELD = """
import numpy as np
rows = np.random.default_rng(1).uniform(-30, 10, (361 * 720, 8))
rows[:, 1], rows[:, 0] = np.divmod(np.arange(len(rows)), 361)
rows[:, :2] /= 2
titles = "Theta [deg.] Phi [deg.] Abs(Dir.)[dBi] Abs(Theta)[dBi] Phase(Theta)[deg.]"
header = titles + " Abs(Phi)[dBi] Phase(Phi)[deg.] Ax.Ratio[dB]\\n-----"
np.savetxt(path, rows, fmt=["%8.3f"] * 2 + ["%19.3e"] * 6, header=header, comments="")
"""

MAP_PEERS = {"healpy": ("import healpy as hp", "hp.read_map(path, field=None, dtype=float)")}
FAR_FIELD_PEERS = {
    "Python rheplicant": (
        "import limTOD.cstbeam, rheplicant.radio.beams as r",
        "r.read_cst_farfield(path)",
    ),
}
TOUCHSTONE_PEERS = {
    "scikit-rf": ("from skrf.io import Touchstone", "Touchstone(path)"),
    "Python rheplicant": ("import rheplicant.radio as r", "r.read_touchstone(path)"),
}
NIGHT_PEERS = {
    "h5py, waterfall only": (
        "import h5py",
        "h5py.File(path)['sdr/sdr_waterfall'].astype('f8')[:]",
    ),
    "Python rheplicant": (
        "import rheplicant.radio as r",
        "r.read_rhino_observation(path, freq_unit='MHz')",
    ),
}
FILES = [
    ("sweep.s2p", SWEEP, TOUCHSTONE_PEERS),
    ("float64.hdf5", NIGHT.format(dtype="f8", storage=""), NIGHT_PEERS),
    ("float32.hdf5", NIGHT.format(dtype="f4", storage=""), NIGHT_PEERS),
    ("gzip.hdf5", NIGHT.format(dtype="f4", storage="compression=1, shuffle=True"), NIGHT_PEERS),
    ("ring.fits", MAP.format(nest=False), MAP_PEERS),
    ("nested.fits", MAP.format(nest=True), MAP_PEERS),
    ("far_field.txt", FAR_FIELD, FAR_FIELD_PEERS),
]

TIMED = """
import time
{setup}
start = time.perf_counter()
{call}
print(time.perf_counter() - start)
"""


def python(code: str, path: Path) -> str:
    script = f"path = {str(path)!r}\n{code}"
    return subprocess.check_output([sys.executable, "-c", script], text=True)


def main(command: str, *only: str) -> None:
    for name, write, peers in FILES:
        if only and name not in only:
            continue
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, name)
            python(write, path)
            ours = statistics.median(cost([command, "inspect", path]).seconds for _ in range(REPEATS))
            for peer, (setup, call) in peers.items():
                code = TIMED.format(setup=setup, call=call)
                theirs = statistics.median(float(python(code, path)) for _ in range(REPEATS))
                print_row(f"`{name}`", peer, duration(ours), duration(theirs), ratio(theirs / ours))


if __name__ == "__main__":
    main(*sys.argv[1:])
