"""Times rivals in interleaved rounds and reports the best round of each, so that only ratios matter."""

import asyncio
import gc
import inspect
import time

GROWTH = "{:<42}{:<19}{:>10}{:>10}{:>8}{:>11}{:>11}"


async def best_times(cases, calls, rounds=7, clock=time.process_time):
    """Microseconds per call for each named callable, plain or async. The default clock is CPU time."""
    best = dict.fromkeys(cases, float("inf"))
    for _ in range(rounds + 1):  # The first round warms up.
        for name, case in cases.items():
            if waits := inspect.isawaitable(first := case()):
                await first
            gc.collect()
            gc.freeze()  # Or whichever rival set off a full collection would pay for all that the others imported.
            began = clock()
            if waits:
                for _ in range(calls):
                    await case()
            else:
                for _ in range(calls):
                    case()
            best[name] = min(best[name], (clock() - began) / calls * 1e6)
            await asyncio.sleep(0)
    return best


def report(title, figures, unit="µs", targets=None, higher_is_better=False, ours="benzene", notes=None):
    """Print the figures. `targets` gives, by rival, how many times better than it ours should be."""
    print(f"\n{title}")
    for name, figure in figures.items():
        line = f"  {name:<28}{figure:>12,.1f} {unit}" + (f"   {notes[name]}" if notes else "")
        if name != ours:
            ratio = figures[ours] / figure if higher_is_better else figure / figures[ours]
            line += f"   {ours} is {ratio:.2f}x"
            if target := (targets or {}).get(name):
                line += f"   target {target:.2f}x: {'met' if ratio >= target else 'MISSED'}"
        print(line, flush=True)


def report_growth(title, size, times, memory):
    """One line for a case: its microseconds and peak bytes, at a size and at ten times that size."""
    took = [f"{each:,.0f} µs" if each < 10_000 else f"{each / 1000:,.0f} ms" for each in times]
    held = [f"{each / 2**10:,.0f} KiB" if each < 2**22 else f"{each / 2**20:,.0f} MiB" for each in memory]
    growth = f"{times[1] / times[0]:.1f}x"
    print(GROWTH.format(title, size, *took, growth, *held), flush=True)


def growth_heading(title):
    print("\n" + GROWTH.format(title, "Size", "Time", "At 10x", "Growth", "Memory", "At 10x"))
