"""Time each stage of a search, and three commands, on an idle machine and with one competing busy process."""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.harness.measurement import STICHOS_COMMAND, open_temporary_directory, time_call
from stichos.data_prep.storage.paths import read_json

# The demo, with token budgets so that both runs do the same work.
SEARCH_OVERRIDES = [
    "name=timed",
    "search.trials=2",
    "search.minutes=null",
    "search.budget.tokens=1e5",
    "search.prune_after=1",
    "final.budget={tokens: 2e5, minutes: null}",
    "tagger.epochs=1",
]
SCORED_SENTENCE_COUNT = 300


@contextmanager
def run_busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def time_command(directory: Path, *arguments: str) -> float:
    command = [*STICHOS_COMMAND, *arguments]
    seconds, _ = time_call(subprocess.run, command, cwd=directory, check=True, capture_output=True)
    return seconds


def time_workloads(directory: Path, overrides: list[str]) -> dict[str, float]:
    seconds = {"search": time_command(directory, "search", *SEARCH_OVERRIDES, *overrides)}
    for stage, run_name in (("trials", "trial-002"), ("final training", "final"), ("tagger", "tagger")):
        seconds[f"search: {stage}"] = read_json(directory / "runs/timed/journal" / f"{run_name}.json")["stage_seconds"]
    text = subprocess.run([*STICHOS_COMMAND, "text", "sblgnt"], check=True, capture_output=True).stdout
    (directory / "long.txt").write_bytes(text)
    (directory / "short.txt").write_bytes(b"".join(text.splitlines(keepends=True)[:SCORED_SENTENCE_COUNT]))
    for name, *arguments in (
        ("finetune", "--model=runs/timed/mlm", "--treebank=sblgnt", "--output=tagger", "tagger.epochs=1"),
        ("tag", "--model=runs/timed/tagger", "long.txt"),
        ("score", "--model=runs/timed/mlm", "short.txt"),
    ):
        seconds[name] = time_command(directory, name, *arguments)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="Additional settings for the search.")
    overrides, results = parser.parse_args().overrides, []
    for busy_process_count in (0, 1):
        with open_temporary_directory() as directory, run_busy_processes(busy_process_count):
            results.append(time_workloads(directory, overrides))
    idle_seconds, busy_seconds = results
    for name in idle_seconds:
        print(f"{name:<24}{idle_seconds[name]:>7.1f} s idle{busy_seconds[name]:>7.1f} s with a busy process")
    print(json.dumps({name: round(busy_seconds[name] / idle_seconds[name], 2) for name in idle_seconds}))


if __name__ == "__main__":
    main()
