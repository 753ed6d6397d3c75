#!/usr/bin/env python3
"""Time nuts-rs on a posterior of posteriordb, with the data in $RHEPLICANT_DATA.

    time_nuts_rs.py eight_schools|gp_regr|kilpisjarvi|garch      prints one JSON line

The result is that of its better metric. `default_ess_per_s` is that of its default, the diagonal one.
"""

import json
import subprocess
import sys
from pathlib import Path

import arviz as az
import numpy as np

MANIFEST = Path(__file__).resolve().parent / "nuts_rs" / "Cargo.toml"


def measure(posterior: str, metric: str) -> dict[str, float]:
    """The least bulk effective sample size of any coordinate, over the time, for all seeds."""
    command = ["cargo", "run", "--quiet", "--release", "--manifest-path", str(MANIFEST), "--", posterior, metric]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    runs = [json.loads(line) for line in output.splitlines()]
    ess = sum(float(az.ess(az.convert_to_dataset(np.array(run["draws"])))["x"].min()) for run in runs)
    seconds = sum(run["seconds"] for run in runs)
    return {"first_s": runs[0]["seconds"], "warm_ess_per_s": ess / seconds, "min_bulk_ess": ess / len(runs)}


def main() -> None:
    default, low_rank = (measure(sys.argv[1], metric) for metric in ("diagonal", "low_rank"))
    best = max(default, low_rank, key=lambda result: result["warm_ess_per_s"])
    print(json.dumps({**best, "default_ess_per_s": default["warm_ess_per_s"]}))


if __name__ == "__main__":
    main()
