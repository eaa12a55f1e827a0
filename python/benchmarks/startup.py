"""Measures what importing ep4j and opening a small group of one CPU rank cost, beyond importing PyTorch.

usage: python startup.py [--runs N]
"""

import argparse
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path


def resident_mib() -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["VmRSS"].split()[0]) / 1024


def measure() -> dict[str, float]:
    import torch  # noqa: F401

    memory, processor, started = resident_mib(), time.process_time(), time.perf_counter()
    import ep4j

    imported = time.perf_counter()
    with ep4j.ExpertGroup(experts=8, top_k=2, hidden=256, max_tokens=64, device="cpu", config={"ranks": 1}):
        return {
            "import, s": imported - started,
            "import and open, s": time.perf_counter() - started,
            "processor time, s": time.process_time() - processor,
            "resident memory, MiB": resident_mib() - memory,
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=5, help="how many new processes to measure, one after another")
    runs = []
    for _ in range(max(parser.parse_args().runs, 1)):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            runs.append(process.submit(measure).result())
    print(f"{'':22}{'median':>8}{'least':>8}{'most':>8}")
    for name in runs[0]:
        values = [run[name] for run in runs]
        print(f"{name:22}{statistics.median(values):8.2f}{min(values):8.2f}{max(values):8.2f}")


if __name__ == "__main__":
    main()
