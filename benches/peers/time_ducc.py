#!/usr/bin/env python3
"""Time ducc0's harmonic transforms of many HEALPix maps, in float64, up to lmax = 3 nside - 1.

    time_ducc.py quadrature|synthesis NSIDE N_MAPS      prints one JSON line

All the maps go in one call, into new memory, on RAYON_NUM_THREADS threads or on every core.
"""

import json
import os
import statistics
import sys
import time

import ducc0
import numpy as np


def transform(workload: str, nside: int, count: int) -> dict[str, float]:
    lmax, rng = 3 * nside - 1, np.random.default_rng(0)
    threads = int(os.environ.get("RAYON_NUM_THREADS", "0"))
    if workload == "synthesis":
        call = ducc0.sht.synthesis
        given = {"alm": rng.normal(size=(count, 1, (lmax + 1) * (lmax + 2))).view(np.complex128)}
    else:
        call = ducc0.sht.adjoint_synthesis
        given = {"map": rng.normal(size=(count, 1, 12 * nside**2))}
    rings = ducc0.healpix.Healpix_Base(nside, "RING").sht_info()
    runs: list[float] = []
    while len(runs) < 4 or sum(runs[1:]) < 1.0:
        start = time.perf_counter()
        call(**given, **rings, lmax=lmax, spin=0, nthreads=threads)
        runs.append(time.perf_counter() - start)
    return {"first_s": runs[0], "warm_s": statistics.median(runs[1:])}


if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in ("quadrature", "synthesis"):
        sys.exit(__doc__)
    size = [int(n) for n in sys.argv[2:]]
    print(json.dumps({"workload": sys.argv[1], "size": size, **transform(sys.argv[1], *size)}))
