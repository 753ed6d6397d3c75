#!/usr/bin/env python3
"""Time each workload here and in its peers, side by side, and print rows of a Markdown table.

    compare.py [--gpu] [--binary PATH] [WORKLOAD ...]

Run it with a Python that has peers/requirements.txt installed, and for --gpu a JAX that sees the card.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

from timing import HERE, duration, print_row, ratio

GRIDS = [(64, 8), (1024, 256), (4096, 1024), (100, 13), (300, 70), (2000, 20), (50, 3000)]
TWINS = ["unswitched", "ionosphere", "full_grid", "own_operator", "network", "reflections", "radiometer", "free_gain"]
POSTERIORS = ["eight_schools", "gp_regr", "kilpisjarvi", "garch"]
# Those take a fraction of a second, so they are timed this many times in turn, and the median pair is kept.
ROUNDS = 9
SIZES: dict[str, Sequence[tuple[int, ...]]] = {
    "gradient": GRIDS,
    **{name: [(90, 12), (1500, 300)] for name in TWINS},
    "forward": GRIDS,
    "draws": [(64, 8), (1024, 256), (200, 50)],
    "nuts": [(64, 8), (200, 50)],
    "joint": [(64, 8)],
    "custom": [(12, 2), (64, 8)],
    **{name: [()] for name in ("evidence", "evidence_jax", *POSTERIORS)},
    "train": GRIDS,
    "campaign": [(64, 8), (1024, 256), (4096, 1024)],
    "drift": [(16, 4)],
    "quadrature": [(64, 64), (128, 64)],
    "synthesis": [(64, 64), (128, 64)],
    "vi": [(64, 8), (100, 13), (300, 70)],
    "plume": [(227, 1)],
    "markov": [(100_000, 1), (1_000_000, 1)],
    "vi_full": [(64, 8), (200, 50)],
}
# The script and first arguments of each workload that `time_reference.py` does not time.
PEERS = {
    **{name: ["time_twins.py", name] for name in TWINS},
    "joint": ["time_nutpie.py"],
    "custom": ["time_emcee.py"],
    "quadrature": ["time_ducc.py", "quadrature"],
    "synthesis": ["time_ducc.py", "synthesis"],
    "plume": ["time_gp.py", "plume"],
    "markov": ["time_gp.py", "markov"],
    "evidence": ["time_nested.py", "dynesty"],
    "evidence_jax": ["time_nested.py", "blackjax"],
    **{name: ["time_nuts_rs.py", name] for name in POSTERIORS},
    "train": ["time_training.py"],
    "campaign": ["time_campaign.py"],
    "vi": ["time_vi.py", "vi"],
    "vi_full": ["time_vi.py", "vi_full"],
}
GPU_GRIDS = [(64, 8), (1024, 256), (4096, 1024), (8192, 8192), (20000, 700)]
GPU_SIZES: dict[str, Sequence[tuple[int, ...]]] = {
    "gradient": GPU_GRIDS,
    "forward": GPU_GRIDS,
    "draws": [(4096, 1024), (3000, 300)],
    "gradient_batch": [(64, 8), (200, 50)],
    "forward_batch": [(64, 8), (200, 50)],
    "train": [(1024, 256), (4096, 1024)],
}


def measure(command: list[str]) -> dict[str, Any]:
    """Run a command whose last line of output is one JSON object."""
    output = subprocess.run(command, cwd=HERE.parent, check=True, stdout=subprocess.PIPE, text=True).stdout
    result: dict[str, Any] = json.loads(output.splitlines()[-1])
    return result


def row(workload: str, size: tuple[int, ...], bench: list[str]) -> None:
    """Print one line of the table. The reference needs minutes for `joint`, so nutpie is its peer."""
    grid = [str(n) for n in size]
    script = PEERS.get(workload, ["time_reference.py", workload])
    commands = [sys.executable, str(HERE / "peers" / script[0]), *script[1:], *grid], [*bench, workload, *grid]
    pairs = [[measure(command) for command in commands] for _ in range(ROUNDS if workload in POSTERIORS else 1)]
    pairs.sort(key=lambda pair: pair[1].get("warm_ess_per_s", 1) / pair[0].get("warm_ess_per_s", 1))
    peer, ours = pairs[len(pairs) // 2]
    if peer.get("device", "cpu") != ours["device"]:
        sys.exit(f"The peer ran on the {peer['device']} and we on the {ours['device']}. Install JAX for this card.")
    if "warm_ess_per_s" in ours:
        warm = [f"{result['warm_ess_per_s']:.0f} ESS/s" for result in (ours, peer)]
        gain = ours["warm_ess_per_s"] / peer["warm_ess_per_s"]
    else:
        warm = [duration(result["warm_s"]) for result in (ours, peer)]
        gain = peer["warm_s"] / ours["warm_s"]
    own_start, peer_start = (result["first_s"] + result.get("setup_s", 0.0) for result in (ours, peer))
    first = [duration(own_start), ratio(peer_start / own_start)]
    against = ratio(gain)
    if "default_ess_per_s" in peer:
        against += f" ({ratio(ours['warm_ess_per_s'] / peer['default_ess_per_s'])})"
    print_row(f"`{workload}`", " x ".join(grid), *warm, against, *first)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD")
    parser.add_argument("--gpu", action="store_true", help="compare on the GPU")
    parser.add_argument("--binary", help="the built `workloads` benchmark, on a machine without Cargo")
    args = parser.parse_args()
    sizes, features = (GPU_SIZES, ["--features", "wgpu"]) if args.gpu else (SIZES, [])
    bench = [args.binary] if args.binary else ["cargo", "bench", "--quiet", *features, "--bench", "workloads", "--"]
    os.environ.update(
        {"RHEPLICANT_DEVICE": "gpu"} if args.gpu else {"RHEPLICANT_DEVICE": "cpu", "JAX_PLATFORMS": "cpu"}
    )
    for name in args.workloads or sizes:
        for size in sizes[name]:
            row(name, size, bench)


if __name__ == "__main__":
    main()
