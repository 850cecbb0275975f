"""Train and score every row of the paper's tables in the twin, and draw its plots."""

import argparse
import multiprocessing
from functools import partial
from pathlib import Path

from bench.paper import plots, tables
from bench.paper.parts import PARTS, Part, Run, path_of, run

TICKS = 36_000
"""With this many, all the parts take about twenty minutes on two cores."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.paper", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="a row's name; by default, all")
    parser.add_argument(
        "--ticks", type=int, default=TICKS, help="of training, for each learned row"
    )
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--out", type=Path, default=Path("runs/paper"))
    options = parser.parse_args()
    if unknown := set(options.parts) - PARTS.keys():
        parser.error(f"{min(unknown)!r} is none of: {'; '.join(PARTS)}")
    if options.seeds < 2:
        parser.error("an interval needs at least 2 seeds")
    folder = options.out / f"{options.ticks}-ticks-{options.seeds}-seeds"
    plan = Run(options.ticks, options.seeds, folder)
    folder.mkdir(parents=True, exist_ok=True)

    due = [name for name in options.parts or PARTS if not path_of(folder, name).exists()]
    with multiprocessing.get_context("spawn").Pool(options.workers) as pool:
        for count, name in enumerate(pool.imap_unordered(partial(run, plan), due), 1):
            print(f"{count} of {len(due)}: {name}", flush=True)

    paths = {name: path for name in PARTS if (path := path_of(folder, name)).exists()}
    parts = {name: Part.model_validate_json(path.read_bytes()) for name, path in paths.items()}
    print("", *tables.lines(parts), sep="\n")
    if parts.keys() == PARTS.keys():
        (folder / "paper.svg").write_text(plots.figure(parts), encoding="utf-8")
        print(f"Wrote {folder / 'paper.svg'}")


if __name__ == "__main__":
    main()
