#!/usr/bin/env python3
"""Measure everything again, and rewrite the tables of docs/performance.md. It takes about half an hour.

    update.py [--built FOLDER] [TABLE [NAME ...]]

Run it with a Python that has peers/requirements.txt installed. The GPU's table is measured only if named.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

from timing import HERE

PAGE = HERE.parent / "docs" / "performance.md"
HEADINGS = {
    "peers": "## Against the peers",
    "gpu": "## On a GPU",
    "commands": "## Whole commands",
    "readers": "## Reading files",
    "calibration": "## Receiver calibration",
}


def script(table: str, built: Path | None) -> list[str | Path]:
    """What prints the table's rows."""
    if table in ("peers", "gpu"):
        binary: list[str | Path] = ["--binary", built / "workloads"] if built else []
        return [HERE / "compare.py", *(["--gpu"] if table == "gpu" else []), *binary]
    if not built:
        subprocess.run(["cargo", "build", "--quiet", "--release"], cwd=HERE.parent, check=True)
        built = HERE.parent / os.environ.get("CARGO_TARGET_DIR", "target") / "release"
    return [HERE / f"{table}.py", built / "rheplicant"]


def put(table: str, row: str) -> None:
    """Replace the row with the same first two cells, or else add this one to the table's end."""
    lines = PAGE.read_text().splitlines()
    below = range(lines.index(HEADINGS[table]), len(lines))
    # A table of figures is the one that has columns set to the right.
    at = next(at for at in below if lines[at].endswith("--:|")) + 1
    while lines[at].startswith("|") and lines[at].split("|")[:3] != row.split("|")[:3]:
        at += 1
    lines[at : at + lines[at].startswith("|")] = [row]
    PAGE.write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("table", nargs="?", choices=list(HEADINGS))
    parser.add_argument("names", nargs="*", metavar="NAME", help="measure only these rows")
    parser.add_argument("--built", type=Path, help="a folder that holds the built `rheplicant` and `workloads`")
    args = parser.parse_args()
    for table in [args.table] if args.table else [name for name in HEADINGS if name != "gpu"]:
        command = [sys.executable, *script(table, args.built and args.built.resolve()), *args.names]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            for row in child.stdout or ():
                print(row, end="", flush=True)
                put(table, row.rstrip())
        if child.returncode:
            sys.exit(f"The table `{table}` was not finished.")


if __name__ == "__main__":
    main()
