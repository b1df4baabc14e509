#!/usr/bin/env python3
"""Prints the tables of docs/performance.md, from the Are We Fast Yet benchmarks.

Run it from the project's root after `cargo build --release`, on an idle machine. Times are those of
whole processes, taken in turn.
"""

import argparse
import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

MOONWAKE = str(Path("target/release/moonwake").resolve())
SIZES = {
    "Bounce": 1500, "CD": 250, "DeltaBlue": 12000, "Havlak": 1500, "Json": 100, "List": 1500,
    "Mandelbrot": 500, "NBody": 250000, "Permute": 1000, "Queens": 1000, "Richards": 100,
    "Sieve": 3000, "Storage": 1000, "Towers": 600,
}  # fmt: skip


class Timing(NamedTuple):
    wall: float
    cpu: float


def run(command: list[str], benchmark: str, folder: Path) -> Timing:
    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    arguments = ["harness.lua", benchmark, "1", str(SIZES[benchmark])]
    cpu_before, start = cpu(), time.perf_counter()
    subprocess.run(command + arguments, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return Timing(time.perf_counter() - start, cpu() - cpu_before)


def race(commands: list[list[str]], folder: Path, runs: int) -> dict[str, list[Timing]]:
    """The best time of each command on each benchmark."""

    def best(benchmark: str) -> list[Timing]:
        rounds = [[run(command, benchmark, folder) for command in commands] for _ in range(runs)]
        return [min(timings) for timings in zip(*rounds)]

    return {benchmark: best(benchmark) for benchmark in SIZES}


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] + ["---:"] * (len(header) - 1), *rows]:
        print("| " + " | ".join(row) + " |")


def peers(folder: Path, runs: int) -> None:
    times = race([[MOONWAKE], ["luajit"], ["lua5.4"]], folder, runs)
    ratios = {name: [ours.wall / peer.wall for peer in others] for name, (ours, *others) in times.items()}
    ratios["geometric mean"] = [geometric_mean(column) for column in zip(*ratios.values())]
    rows = []
    for name, shares in ratios.items():
        seconds = [times[name][0].cpu, *(timing.wall for timing in times[name])] if name in times else []
        rows.append([name, *([f"{x:.2f}" for x in seconds] or [""] * 4), *(f"{x:.2f}" for x in shares)])
    print_table(["", "Moonwake CPU", "Moonwake", "LuaJIT", "lua5.4", "÷ LuaJIT", "÷ lua5.4"], rows)
    Path("docs/images/awfy.svg").write_text(chart({name: shares[0] for name, shares in ratios.items()}))


def chart(ratios: dict[str, float]) -> str:
    left, row, top = 120, 20, 30
    scale, height = 420 / max(1.0, *ratios.values()), top + row * len(ratios) + 10
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="600" height="{height}" font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="8" y="18">Moonwake\'s time as a share of LuaJIT\'s (shorter is better)</text>',
    ]
    for index, (name, ratio) in enumerate(sorted(ratios.items(), key=lambda item: item[1])):
        y, width = top + row * index, ratio * scale
        colour = "#333" if name not in SIZES else "#2a7ab9" if ratio <= 1 else "#d9730d"
        parts.append(f'<text x="{left - 6}" y="{y + 13}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{left}" y="{y + 2}" width="{width:.0f}" height="{row - 5}" fill="{colour}"/>')
        parts.append(f'<text x="{left + width + 5:.0f}" y="{y + 13}">{ratio:.2f}</text>')
    parts.append(f'<path d="M{left + scale:.0f} {top}V{height - 8}" stroke="#888" stroke-dasharray="3"/>')
    return "\n".join([*parts, "</svg>\n"])


def removed(folder: Path, _runs: int) -> None:
    kinds = ["allocations", "guards", "ops"]

    def count(benchmark: str, passes: str) -> list[int]:
        with tempfile.NamedTemporaryFile() as file:
            run([MOONWAKE, "--jit=eager", "--count", f"--opt={passes}", f"--stats={file.name}"], benchmark, folder)
            stats = json.loads(Path(file.name).read_text())
        return [stats[f"{kind}_run"] for kind in kinds]

    counts = {name: count(name, "none") + count(name, "all") for name in SIZES}
    counts["all together"] = [sum(column) for column in zip(*counts.values())]
    rows = [
        [name, *(f"{1 - left / raw:.0%}" if raw else "" for raw, left in zip(row, row[len(kinds) :]))]
        for name, row in counts.items()
    ]
    print_table(["", "Allocations", "Guards", "Operations"], rows)


def ablation(folder: Path, runs: int) -> None:
    usage = subprocess.run([MOONWAKE, "--help"], capture_output=True, text=True, check=True).stdout
    options = ["-" + name.strip() for name in usage.split("Passes:")[1].split(",")] + ["none"]
    times = race([[MOONWAKE, f"--opt={option}"] for option in ["all", *options]], folder, runs)
    rows = []
    for index, option in enumerate(options, 1):
        slowdowns = {name: timings[index].wall / timings[0].wall for name, timings in times.items()}
        worst = max(slowdowns, key=slowdowns.__getitem__)
        mean = geometric_mean(slowdowns.values())
        rows.append([f"`--opt={option}`", f"{mean:.2f}", f"{slowdowns[worst]:.2f} ({worst})"])
    print_table(["", "Mean slowdown", "Worst"], rows)


def main() -> None:
    tables = {table.__name__: table for table in (peers, removed, ablation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=tables)
    parser.add_argument("checkout", type=Path, help="a clone of github.com/smarr/are-we-fast-yet")
    parser.add_argument("--runs", type=int, default=3, help="how many runs to take the best of")
    arguments = parser.parse_args()
    tables[arguments.table](arguments.checkout / "benchmarks/Lua", arguments.runs)


if __name__ == "__main__":
    main()
