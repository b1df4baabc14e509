#!/usr/bin/env python3
"""Prints the tables of docs/performance.md.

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
COMMANDS = {
    "Moonwake": [MOONWAKE],
    "One core": ["taskset", "-c", "0", MOONWAKE],
    "JIT off": [MOONWAKE, "--jit=off"],
    "LuaJIT": ["luajit"],
    "lua5.4": ["lua5.4"],
}
DEBIAN_LIBRARIES = "/usr/share/lua/5.1"
SIZES = {
    "Bounce": 1500, "CD": 250, "DeltaBlue": 12000, "Havlak": 1500, "Json": 100, "List": 1500,
    "Mandelbrot": 500, "NBody": 250000, "Permute": 1000, "Queens": 1000, "Richards": 100,
    "Sieve": 3000, "Storage": 1000, "Towers": 600,
}  # fmt: skip
MEAN = "geometric mean"


class Workload(NamedTuple):
    folder: Path
    arguments: list[str]


class Timing(NamedTuple):
    wall: float
    cpu: float


Suite = dict[str, Workload]


def are_we_fast_yet(checkout: Path) -> Suite:
    folder = checkout / "benchmarks/Lua"
    return {name: Workload(folder, ["harness.lua", name, "1", str(size)]) for name, size in SIZES.items()}


def scripts(folder: Path, *arguments: str) -> Suite:
    return {path.stem: Workload(folder, [path.name, *arguments]) for path in sorted(folder.glob("*.lua"))}


def run(command: list[str], workload: Workload) -> Timing:
    def cpu() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    cpu_before, start = cpu(), time.perf_counter()
    subprocess.run(command + workload.arguments, cwd=workload.folder, check=True, stdout=subprocess.DEVNULL)
    return Timing(time.perf_counter() - start, cpu() - cpu_before)


def race(commands: list[list[str]], suite: Suite, runs: int) -> dict[str, list[Timing]]:
    """The best time of each command on each workload."""

    def best(workload: Workload) -> list[Timing]:
        rounds = [[run(command, workload) for command in commands] for _ in range(runs)]
        return [min(timings) for timings in zip(*rounds)]

    return {name: best(workload) for name, workload in suite.items()}


def print_table(header: list[str], rows: list[list[str]]) -> None:
    for row in [header, ["---"] + ["---:"] * (len(header) - 1), *rows]:
        print("| " + " | ".join(row) + " |")


def compare(suite: Suite, others: list[str], against: list[str], runs: int) -> dict[str, float]:
    """Prints seconds and ratios, and returns the first column of ratios."""
    names = ["Moonwake", *others]
    times = race([COMMANDS[name] for name in names], suite, runs)
    seconds = {name: [row[0].cpu, *(timing.wall for timing in row)] for name, row in times.items()}
    seconds[MEAN] = [geometric_mean(column) for column in zip(*seconds.values())]
    ratios = {name: [row[1] / row[1 + names.index(peer)] for peer in against] for name, row in seconds.items()}
    rows = [[name, *(f"{x:.2f}" for x in row + ratios[name])] for name, row in seconds.items()]
    print_table(["", "Moonwake CPU", *names, *(f"÷ {peer}" for peer in against)], rows)
    return {name: row[0] for name, row in ratios.items()}


def awfy(suite: Suite, runs: int) -> None:
    ratios = compare(suite, ["JIT off", "LuaJIT", "lua5.4"], ["LuaJIT", "lua5.4"], runs)
    Path("docs/images/awfy.svg").write_text(chart(ratios))


def cliffs(runs: int) -> None:
    compare(scripts(Path("benches/cliffs")), ["LuaJIT", "lua5.4"], ["LuaJIT", "lua5.4"], runs)


def programs(runs: int) -> None:
    suite = scripts(Path("benches/programs"), DEBIAN_LIBRARIES)
    compare(suite, ["One core", "JIT off", "lua5.4"], ["JIT off", "lua5.4"], runs)


def applications(checkouts: Path, runs: int) -> None:
    folder = Path("benches/applications")
    rows = [line.split("\t") for line in (folder / "sources.tsv").read_text().splitlines()[1:]]
    suite = {name: Workload(folder, [f"{name}.lua", str(checkouts / Path(repository).name)]) for name, repository, *_ in rows}
    compare(suite, ["One core", "JIT off", "lua5.4"], ["JIT off", "lua5.4"], runs)


def idioms(runs: int) -> None:
    compare(scripts(Path("benches/idioms")), ["LuaJIT", "lua5.4"], ["LuaJIT", "lua5.4"], runs)


def memory(suite: Suite, runs: int) -> None:
    names = ["Moonwake", "JIT off", "LuaJIT", "lua5.4"]

    def peak(name: str, workload: Workload) -> float:
        # A child of this process would count Python's own pages.
        with tempfile.NamedTemporaryFile() as file:
            run(["time", "--format=%M", f"--output={file.name}", *COMMANDS[name]], workload)
            return int(Path(file.name).read_text()) / 1024

    rows = [
        [benchmark, *(f"{min(peak(name, suite[benchmark]) for _ in range(runs)):.1f}" for name in names)]
        for benchmark in ["Havlak", "CD", "Storage"]
    ]
    print_table(["Peak resident MB", *names], rows)


def startup(runs: int) -> None:
    names = ["Moonwake", "LuaJIT", "lua5.4"]
    suite = {"An empty script": Workload(Path(), ["/dev/null"])}
    times = race([COMMANDS[name] for name in names], suite, 100 * runs)
    rows = [[name, *(f"{timing.wall * 1000:.1f}" for timing in row)] for name, row in times.items()]
    print_table(["Milliseconds", *names], rows)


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
        colour = "#333" if name == MEAN else "#2a7ab9" if ratio <= 1 else "#d9730d"
        parts.append(f'<text x="{left - 6}" y="{y + 13}" text-anchor="end">{name}</text>')
        parts.append(f'<rect x="{left}" y="{y + 2}" width="{width:.0f}" height="{row - 5}" fill="{colour}"/>')
        parts.append(f'<text x="{left + width + 5:.0f}" y="{y + 13}">{ratio:.2f}</text>')
    parts.append(f'<path d="M{left + scale:.0f} {top}V{height - 8}" stroke="#888" stroke-dasharray="3"/>')
    return "\n".join([*parts, "</svg>\n"])


def removed(suite: Suite, _runs: int) -> None:
    kinds = ["allocations", "guards", "ops"]

    def count(benchmark: str, passes: str) -> list[int]:
        with tempfile.NamedTemporaryFile() as file:
            run([MOONWAKE, "--jit=eager", "--count", f"--opt={passes}", f"--stats={file.name}"], suite[benchmark])
            stats = json.loads(Path(file.name).read_text())
        return [stats[f"{kind}_run"] for kind in kinds]

    counts = {name: count(name, "none") + count(name, "all") for name in suite}
    counts["all together"] = [sum(column) for column in zip(*counts.values())]
    rows = [
        [name, *(f"{1 - left / raw:.0%}" if raw else "" for raw, left in zip(row, row[len(kinds) :]))]
        for name, row in counts.items()
    ]
    print_table(["", "Allocations", "Guards", "Operations"], rows)


def main() -> None:
    with_checkout = {table.__name__: table for table in (awfy, memory, removed)}
    alone = {table.__name__: table for table in (cliffs, idioms, programs, startup)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", choices=[*with_checkout, *alone, "applications"])
    parser.add_argument("checkout", type=Path, nargs="?", help="a clone of smarr/are-we-fast-yet, or the folder of the applications")
    parser.add_argument("--runs", type=int, default=3, help="how many runs to take the best of")
    arguments = parser.parse_args()
    if arguments.table in alone:
        alone[arguments.table](arguments.runs)
    elif arguments.checkout and arguments.table == "applications":
        applications(arguments.checkout.resolve(), arguments.runs)
    elif arguments.checkout:
        with_checkout[arguments.table](are_we_fast_yet(arguments.checkout), arguments.runs)
    else:
        parser.error(f"{arguments.table} needs the checkout")


if __name__ == "__main__":
    main()
