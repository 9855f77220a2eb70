"""Compare `auto` with `latin-cpu`'s own budgets, on corpora that the scaling law has not seen.

The two searches run at the same time on one core each, so that a change in the machine's speed affects both.
"""

import argparse
import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from benchmarks.harness.corpora import get_corpus_path, get_treebank_path
from benchmarks.harness.measurement import STICHOS_COMMAND, time_call


def list_corpus_arguments(corpus: str) -> list[str]:
    if corpus == "digiliblt":
        paths, language = (get_corpus_path(corpus), get_treebank_path("la_perseus")), "la"
    else:
        paths, language = (get_treebank_path(corpus),) * 2, "got"
    return [f"data.corpus={paths[0]}", f"data.treebank={paths[1]}", f"data.language={language}"]


def run_search(core_index: int, output: Path, *arguments: str) -> dict[str, Any]:
    """`output` must be new, because preparing the data is part of a search's time."""
    output.mkdir(parents=True)
    command = ["taskset", "--cpu-list", str(core_index), *STICHOS_COMMAND, "search", *arguments]
    command += [f"output={output}", "name=search", "search.cpus_per_worker=1", "--json"]
    environment = os.environ | {"RAY_OVERRIDE_RESOURCES": '{"CPU": 1}'}
    with (output / "log").open("w") as log:
        seconds, stdout = time_call(subprocess.check_output, command, stderr=log, env=environment)
    summary = json.loads(stdout)
    best = {key: summary["best"][key] for key in ("word_loss", "val_loss", "predicted_loss")}
    return best | {key: summary["tagger"][key] for key in ("dev_accuracy", "accuracy")} | {"minutes": seconds / 60}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", choices=["digiliblt", "got_proiel"])
    parser.add_argument("--minutes", required=True, help="For `auto`: the time that `latin-cpu` takes on one core.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--output", type=Path, default=Path("runs/live"), help="Keeps each search with its log.")
    arguments = parser.parse_args()
    minutes_by_preset = {"latin-cpu": "null", "auto": arguments.minutes}
    for seed in arguments.seeds:
        shared, results = [*list_corpus_arguments(arguments.corpus), f"seed={seed}"], {}
        with ThreadPoolExecutor(len(minutes_by_preset)) as pool:
            for core_index, (preset, minutes) in enumerate(minutes_by_preset.items()):
                output = arguments.output / f"{arguments.corpus}-{seed}-{preset}"
                results[preset] = pool.submit(run_search, core_index, output, preset, *shared, f"minutes={minutes}")
        scores = {preset: result.result() for preset, result in results.items()}
        print(json.dumps({"corpus": arguments.corpus, "seed": seed} | scores), flush=True)


if __name__ == "__main__":
    main()
