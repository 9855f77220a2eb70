import gc
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import yaml
from filelock import FileLock
from hypothesis import settings

from stichos.cluster.environment import disable_telemetry
from stichos.data_prep.config import DataConfig
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.dataset.training_index import TrainingIndex
from stichos.data_prep.treebanks.loading import load_treebank
from stichos.trainables.config import Budget, PretrainConfig, TaggerConfig
from stichos.trainables.job import FinetuneJob, PretrainJob
from tests.support.data import format_as_conllu, format_as_text, generate_sentences, write_file
from tests.support.processes import (
    BIN,
    list_listening_hosts,
    list_process_tree,
    make_user_environment,
    run_in_background,
    wait_until,
)

for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
    os.environ.pop(name, None)
os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
os.environ["OMP_NUM_THREADS"] = "1"  # Two tests run concurrently.
disable_telemetry()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# A test that uses one of these is an integration test. Tests in one group run in one process, either because they
# share the fixture or because Ray's heads have fixed ports.
XDIST_GROUP_BY_FIXTURE = {
    "ray_search": "ray_search",
    "head": "heads",
    "scaling_head": "heads",
    "local_ray": "local_ray",
    "page": None,
}


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Collection imports torch, Ray, MLflow and transformers. The garbage collector need not scan their objects."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in XDIST_GROUP_BY_FIXTURE.keys() & item.fixturenames:
            item.add_marker(pytest.mark.integration)
            if group := XDIST_GROUP_BY_FIXTURE[fixture]:
                item.add_marker(pytest.mark.xdist_group(group))
        # In another process, a unit test would wait idle while this fixture is built.
        if "stored_search" in item.fixturenames and not item.get_closest_marker("integration"):
            item.add_marker(pytest.mark.xdist_group("stored_search"))
    # The longest tests start first, so that both processes finish at about the same time.
    items.sort(key=lambda item: ("ray_search" not in item.fixturenames, not item.get_closest_marker("integration")))


@pytest.fixture(scope="session")
def build_once(tmp_path_factory):
    """Returns a function that fills a directory once per run, for all xdist workers."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root

    def build_directory(name, fill_directory):
        with FileLock(root / f"{name}.lock"):
            if not (marker := root / f"{name}.done").exists():
                shutil.rmtree(root / name, ignore_errors=True)
                (root / name).mkdir()
                fill_directory(root / name)
                marker.touch()
        return root / name

    return build_directory


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("STICHOS_TEST_DATA"):
        pytest.skip("STICHOS_TEST_DATA is not set")
    return Path(os.environ["STICHOS_TEST_DATA"])


def write_toy_files(directory):
    for work in range(12):
        write_file(directory / "texts" / f"work{work}.txt", format_as_text(generate_sentences(150, seed=work)))
    for seed, (split, count) in enumerate([("train", 300), ("dev", 20), ("test", 20)], start=100):
        write_file(directory / "treebank" / f"toy-{split}.conllu", format_as_conllu(generate_sentences(count, seed)))
    config = {
        "data": {"corpus": [str(directory / "texts")], "treebank": str(directory / "treebank"), "vocab_size": 500},
        "pretrain": {"max_length": 32, "warmup_steps": 10},
        "search": {
            "trials": 2,
            "budget": {"tokens": 8000},
            "space": {
                "num_hidden_layers": {"quniform": [1, 2, 1]},
                "num_attention_heads": {"choice": [3]},
                "hidden_size": {"choice": [50, 64]},
                "batch_size": {"choice": [8, 16]},
                "learning_rate": {"loguniform": [1e-3, 5e-3]},
                "weight_decay": {"uniform": [0, 0.1]},
            },
        },
        "final": {"budget": {"tokens": 60000}},
        "tagger": {"epochs": 4, "batch_size": 8, "learning_rate": 3e-3},
    }
    write_file(directory / "toy.yaml", yaml.safe_dump(config))


@pytest.fixture(scope="session")
def toy(build_once):
    """A corpus, a treebank and a config for a search that trains for a few seconds."""
    directory = build_once("toy", write_toy_files)
    return SimpleNamespace(texts=directory / "texts", treebank=directory / "treebank", config=directory / "toy.yaml")


@pytest.fixture(scope="session")
def toy_data(toy, tmp_path_factory):
    config = DataConfig(corpus=[str(toy.texts)], treebank=toy.treebank.as_posix(), vocab_size=500, validation_share=0.1)
    return prepare_data(DataInputs.from_config(config), tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def make_job(toy_data, tmp_path_factory):
    def make_pretrain_job(tokens=4000, evaluations=2, **overrides):
        defaults = {"num_hidden_layers": 2, "hidden_size": 64, "max_length": 32, "batch_size": 8, "warmup_steps": 10}
        config = PretrainConfig(**defaults | {"precision": "fp32"} | overrides)
        checkpoint = tmp_path_factory.mktemp("checkpoint")
        return PretrainJob(config, toy_data, Budget(tokens=tokens), checkpoint, 32, evaluations=evaluations)

    return make_pretrain_job


@pytest.fixture(scope="session")
def mlm(make_job, build_once):
    from stichos.trainables.mlm.pretrain import run_pretraining

    def train_model(directory):
        list(run_pretraining(job := make_job(tokens=40000, learning_rate=3e-3)))
        shutil.copytree(job.checkpoint, directory / "checkpoint")

    return build_once("mlm", train_model) / "checkpoint"


@pytest.fixture(scope="session")
def recorded_mlm(mlm, toy_data, tmp_path_factory):
    """`mlm` with the training index that a search exports."""
    directory = shutil.copytree(mlm, tmp_path_factory.mktemp("recorded") / "mlm")
    TrainingIndex(directory).write_index(toy_data)
    return directory


@pytest.fixture(scope="session")
def tagger(toy, mlm, build_once):
    from stichos.trainables.tagging.finetune import run_finetuning

    def train_tagger(directory):
        treebank = load_treebank([str(toy.treebank)], "grc")
        config = TaggerConfig(epochs=4, batch_size=8, learning_rate=3e-3)
        list(run_finetuning(FinetuneJob(config, treebank.train, treebank.dev, mlm, directory / "checkpoint")))

    return build_once("tagger", train_tagger) / "checkpoint"


@pytest.fixture(scope="session")
def bert(tmp_path_factory):
    from tests.support.huggingface_models import save_huggingface_model

    return save_huggingface_model("bert", tmp_path_factory.mktemp("bert"))


@pytest.fixture
def page():
    """A page in headless Chromium without DNS. A script error or a non-local request fails the test."""
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which(os.environ.get("STICHOS_TEST_CHROMIUM", "chromium"))):
        pytest.skip("there is no chromium on PATH, or in STICHOS_TEST_CHROMIUM")
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--enable-unsafe-swiftshader"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=flags).new_page()
        page.set_viewport_size({"width": 1600, "height": 1200})
        page.set_default_timeout(90_000)
        errors, urls = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: urls.append(request.url))
        yield page
    assert errors == []
    assert [url for url in urls if not url.startswith(("http://127.0.0.1:", "file:", "blob:", "data:"))] == []


@pytest.fixture(scope="session")
def copy_empty_store(build_once):
    """Returns a function that puts an empty MLflow database in a directory. Creating the schema takes seconds."""
    from mlflow import MlflowClient

    template = build_once("store", lambda path: MlflowClient(f"sqlite:///{path / 'mlflow.db'}").search_experiments())

    def copy_store(output):
        output.mkdir(parents=True, exist_ok=True)
        return Path(shutil.copy(template / "mlflow.db", output))

    return copy_store


@pytest.fixture(scope="session")
def stored_search(toy, build_once, copy_empty_store):
    """The same search as `ray_search`, run in one process with one worker."""
    from tests.support.searches import run_search_in_process

    def run_search(directory):
        output = copy_empty_store(directory / "my runs").parent
        run_search_in_process(toy.config, "name=first", f"output={output}", "search.trials=8")

    output = build_once("stored", run_search) / "my runs"
    return SimpleNamespace(output=output, directory=output / "first")


@pytest.fixture(scope="session")
def ray_search(toy, tmp_path_factory):
    """A complete search from the command line, with the listening sockets and worker priorities that it had."""
    directory = tmp_path_factory.mktemp("search")
    options = {"cwd": directory, "env": make_user_environment(directory / "home")}
    arguments = ["search", toy.config, "name=first", "output=my runs", "search.trials=8", "search.concurrent_trials=1"]
    hosts, niceness = set(), set()

    def sample_processes(process):
        hosts.update(list_listening_hosts(process))
        for member in list_process_tree(process):
            with suppress(psutil.Error):
                if member.name().startswith(("ray::_Runner", "ray::RayTrain")):
                    niceness.add(member.nice())
        time.sleep(1)  # Listing the sockets of 20 processes is CPU-intensive.
        return process.poll() is not None

    with run_in_background(BIN / "stichos", *arguments, log=directory / "log", **options) as process:
        wait_until(lambda: sample_processes(process), seconds=400)
    log = (directory / "log").read_text()
    assert process.returncode == 0, log
    return SimpleNamespace(
        arguments=arguments,
        options=options,
        output=directory / "my runs",
        directory=directory / "my runs" / "first",
        home=directory / "home",
        hosts=hosts,
        worker_niceness=niceness,
        log=log,
    )
