"""Compare a search's report with Optuna's plots, its UI with `mlflow ui`, or its tagger with MLflow's flavor."""

import argparse
import socket
import subprocess
import sys
import time
import urllib.request
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import yaml

from benchmarks.harness.measurement import STICHOS_COMMAND, measure_median_seconds, open_temporary_directory
from stichos.cluster.environment import disable_telemetry
from stichos.data_prep.storage.paths import read_json
from stichos.search.state.tracking_uri import get_default_uri

# Lets the memory usage stabilize after the first response.
_MEMORY_SAMPLE_DELAY_SECONDS = 10


def compare_reports(search_directory: Path) -> None:
    with open_temporary_directory() as directory:
        page = directory / "page.html"
        commands = {
            "stichos report": [*STICHOS_COMMAND, "report", str(search_directory), "--output", str(page)],
            "Optuna": [sys.executable, "-m", "benchmarks.baselines.optuna_plots", str(search_directory), str(page)],
        }
        for name, command in commands.items():
            seconds = measure_median_seconds(partial(subprocess.run, command, check=True, capture_output=True))
            print(f"{name}: {seconds:.1f} s, {page.stat().st_size / 1e6:.1f} MB")


def compare_ui_servers(search_directory: Path) -> None:
    output_directory = search_directory.parent
    commands = {
        "stichos ui": [*STICHOS_COMMAND, "ui", "--output", str(output_directory)],
        "mlflow ui": [sys.executable, "-m", "mlflow", "ui", "--backend-store-uri", get_default_uri(output_directory)],
    }
    run_id = read_json(search_directory / "summary.json")["mlflow"]["run_id"]
    for name, command in commands.items():
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        start_time = time.perf_counter()
        server = psutil.Popen([*command, "--port", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while not _is_responding(f"http://127.0.0.1:{port}/api/2.0/mlflow/runs/get?run_id={run_id}"):
            if server.poll() is not None:
                sys.exit(f"`{name}` exited with status {server.returncode} before responding on port {port}.")
            time.sleep(0.1)
        seconds = time.perf_counter() - start_time
        time.sleep(_MEMORY_SAMPLE_DELAY_SECONDS)
        processes = [server, *server.children(recursive=True)]
        megabytes = sum(process.memory_info().rss for process in processes) / 1e6
        print(f"{name}: {seconds:.1f} s, {megabytes:.0f} MB in {len(processes)} processes")
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()


def _is_responding(url: str) -> bool:
    with suppress(OSError), urllib.request.urlopen(url):
        return True
    return False


def compare_registered_models(search_directory: Path) -> None:
    import mlflow
    from transformers import pipeline

    from stichos.data_prep.treebanks.loading import load_treebank

    data_settings = yaml.safe_load((search_directory / "config.yaml").read_bytes())["data"]
    entries = data_settings["treebank"]
    treebank = load_treebank([entries] if isinstance(entries, str) else entries, data_settings["language"])
    assert treebank
    texts = [" ".join(sentence.words[:20]) for sentence in treebank.test]
    mlflow_summary = read_json(search_directory / "summary.json")["mlflow"]
    mlflow.set_tracking_uri(mlflow_summary["tracking_uri"])
    stichos_model = mlflow.pyfunc.load_model("models:/{name}/{version}".format(**mlflow_summary["models"]["tagger"]))
    with open_temporary_directory() as directory:
        tagger = pipeline("token-classification", model=str(search_directory / "tagger"))
        mlflow.transformers.save_model(
            tagger, directory / "model", pip_requirements=[], model_config={"batch_size": 32}
        )
        baseline_model = mlflow.pyfunc.load_model(str(directory / "model"))
        for inputs in (texts[:1], texts):
            stichos_ms = measure_median_seconds(partial(stichos_model.predict, inputs)) * 1000
            baseline_ms = measure_median_seconds(partial(baseline_model.predict, inputs)) * 1000
            print(f"{len(inputs):,} texts: Stichos {stichos_ms:.1f} ms, transformers flavor {baseline_ms:.1f} ms")


def main() -> None:
    benchmarks = {"report": compare_reports, "ui": compare_ui_servers, "model": compare_registered_models}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("directory", type=Path, help="The directory of a finished search.")
    arguments = parser.parse_args()
    disable_telemetry()
    benchmarks[arguments.benchmark](arguments.directory.resolve())


if __name__ == "__main__":
    main()
