"""Compare Stichos with its peers. The last line of output is JSON that maps each case to its speedup."""

import argparse
import importlib
import json

from stichos.cluster.environment import disable_telemetry

# Each module defines `measure_speedups`.
MODULE_BY_NAME = {
    "step": "benchmarks.training.throughput",
    "loss": "benchmarks.training.time_to_loss",
    "search": "benchmarks.search.time_to_loss",
    "tuners": "benchmarks.tuners.replay",
    "tagging": "benchmarks.tagging.throughput",
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("only", nargs="?", choices=MODULE_BY_NAME, metavar="ONLY", help=", ".join(MODULE_BY_NAME))
    only = parser.parse_args().only
    disable_telemetry()
    speedups = {}
    for name in [only] if only else MODULE_BY_NAME:
        for case, speedup in importlib.import_module(MODULE_BY_NAME[name]).measure_speedups().items():
            speedups[case if only else f"{name} {case}"] = round(speedup, 2)
    print(json.dumps(speedups))


if __name__ == "__main__":
    main()
