"""Measures what federating costs and gains, and writes docs/measurements/federating.md.

    python -m benchmarks.federating DATA --out runs/federating

docs/measurements/README.md gives the layout of DATA. Finished runs under --out are reused.
"""

import argparse
from pathlib import Path

from benchmarks.federating import hostile, lone_attack, release, skew
from benchmarks.federating.runs import Runs
from benchmarks.pages import table_body, write_page

TABLES = {
    "skew": skew.skew_rows,
    "held_out": release.held_out_rows,
    "windows": release.window_rows,
    "lone": lone_attack.lone_attack_rows,
    "hostile": hostile.hostile_rows,
    "kdd_test": release.kdd_test_rows,
    "speed": release.speed_rows,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--only", nargs="+", choices=TABLES, help="print these, and write no page")
    args = parser.parse_args()
    runs = Runs(args.data.absolute(), args.out.absolute(), args.seeds)
    tables = {}
    for name in args.only or TABLES:
        tables[name] = table_body(TABLES[name](runs))
        print(f"{name}\n{tables[name]}", flush=True)
    if not args.only:
        write_page("federating", seeds=len(args.seeds), **tables)


if __name__ == "__main__":
    main()
