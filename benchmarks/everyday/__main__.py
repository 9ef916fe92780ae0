"""Runs every part, or those named, as in `python -m benchmarks.everyday calls`."""

import asyncio
import importlib
import sys

PARTS = ("calls", "observed", "sockets", "postgres")

if __name__ == "__main__":
    if unknown := [part for part in sys.argv[1:] if part not in PARTS]:
        sys.exit(f"There is no part {unknown[0]}. The parts are {', '.join(PARTS)}.")
    # In this order, since what a later part imports could slow an earlier one.
    for part in sorted(sys.argv[1:] or PARTS, key=PARTS.index):
        if coroutine := importlib.import_module(f"benchmarks.everyday.{part}").main():
            asyncio.run(coroutine)
