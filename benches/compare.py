#!/usr/bin/env python3
"""Time each workload here and in its peers, side by side, and print a Markdown table.

    compare.py [--gpu] [--binary PATH] [WORKLOAD ...]

Run it with a Python that has peers/requirements.txt installed, and for --gpu a JAX that sees the card.
"""

import argparse
import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
GRIDS = [(64, 8), (1024, 256), (4096, 1024), (100, 13), (300, 70), (2000, 20), (50, 3000)]
POSTERIORS = ["eight_schools", "gp_regr", "kilpisjarvi", "garch"]
SIZES: dict[str, Sequence[tuple[int, ...]]] = {
    "gradient": GRIDS,
    "forward": GRIDS,
    "draws": [(64, 8), (1024, 256), (200, 50)],
    "nuts": [(64, 8), (200, 50)],
    "joint": [(64, 8)],
    "custom": [(12, 2), (64, 8)],
    **{name: [()] for name in ("evidence", "evidence_jax", *POSTERIORS)},
    "train": GRIDS,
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


def duration(seconds: float) -> str:
    """A time to three figures, in a fitting unit."""
    size, unit = next(
        pair for pair in [(1.0, "s"), (1e-3, "ms"), (1e-6, "us")] if seconds >= pair[0] or pair[1] == "us"
    )
    return f"{seconds / size:.3g} {unit}"


def row(workload: str, size: tuple[int, ...], bench: list[str]) -> str:
    """One line of the table. The reference needs minutes for `joint`, so nutpie is its peer."""
    grid = [str(n) for n in size]
    script = PEERS.get(workload, ["time_reference.py", workload])
    peer = measure([sys.executable, str(HERE / "peers" / script[0]), *script[1:], *grid])
    ours = measure([*bench, workload, *grid])
    if peer.get("device", "cpu") != ours["device"]:
        sys.exit(f"The peer ran on the {peer['device']} and we on the {ours['device']}. Install JAX for this card.")
    if "warm_ess_per_s" in ours:
        warm = [f"{result['warm_ess_per_s']:.0f} ESS/s" for result in (ours, peer)]
        ratio = ours["warm_ess_per_s"] / peer["warm_ess_per_s"]
    else:
        warm = [duration(result["warm_s"]) for result in (ours, peer)]
        ratio = peer["warm_s"] / ours["warm_s"]
    own_start, peer_start = (result["first_s"] + result.get("setup_s", 0.0) for result in (ours, peer))
    first = [duration(own_start), f"{peer_start / own_start:.3g}"]
    return "| " + " | ".join([f"`{workload}`", " x ".join(grid), *warm, f"{ratio:.1f}", *first]) + " |"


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
    print("| Workload | Grid | Ours, warm | Peer, warm | Ratio | Our first result | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in args.workloads or sizes:
        for size in sizes[name]:
            print(row(name, size, bench), flush=True)


if __name__ == "__main__":
    main()
