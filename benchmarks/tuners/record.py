"""Record the learning curves of random settings in curves.jsonl.

A budget is a number of tokens: what the reference CPU trains in that many seconds. So a GPU can record the curves.
"""

import argparse
import json
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.harness.corpora import get_corpus_path, get_treebank_path
from benchmarks.harness.measurement import SPAWN_CONTEXT
from stichos.data_prep.config import DataConfig
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.dataset.prepared import PreparedData
from stichos.search.config.space import Params
from stichos.search.planning.cost import REFERENCE_CPU, get_tokens_per_step
from stichos.trainables.config import Budget, PretrainConfig
from stichos.trainables.data.token_statistics import compute_unigram_loss
from stichos.trainables.job import PretrainJob
from stichos.trainables.mlm.pretrain import run_pretraining

CURVES_FILE = Path(__file__).with_name("curves.jsonl")
RECIPE = {"affixes": True, "sampled_softmax": True, "intermediate_ratio": 2, "compile": False}
# The first fifth of a final training has a constant learning rate, so its evaluations are those of a trial.
_EVALUATION_COUNT, _TRIAL_RUNGS, _FINAL_RUNGS = 256, (1, 2, 4, 8, 16, 32, 48), (128, 192)
_CORPUS_CYCLE = ("tesserae", "testament", "tesserae", "coptic", "tesserae", "testament", "latin")
_MIN_TRIAL_STEPS, _MIN_STEPS, _MAX_STEPS = 6, 25, 9000
# The smaller corpora overfit within these budgets.
_MAX_SECONDS = {"coptic": 960, "testament": 3840, "latin": 3840}
# Two thirds of the samples come from the part of the space where searches spend their time.
_WIDE_RANGES = {"layers": (2, 12), "width": (96, 768), "batch": (8, 512), "rate": (1e-4, 1e-2)}
_NARROW_RANGES = {"layers": (1.6, 6), "width": (90, 320), "batch": (12, 160), "rate": (4e-4, 6e-3)}
# Those ranges suit this budget, and move by these powers of a longer one.
_NARROW_SECONDS, _NARROW_EXPONENTS = 240, {"layers": 0.15, "width": 0.15, "batch": 0.3, "rate": -0.1}


def build_data_configs() -> dict[str, DataConfig]:
    def list_train_files(*treebanks: str) -> list[str]:
        return [str(file) for name in treebanks for file in get_treebank_path(name).glob("*train.conllu*")]

    return {
        "tesserae": DataConfig(corpus=[str(get_corpus_path("tesserae-greek"))], vocab_size=48_000),
        "testament": DataConfig(corpus=["sblgnt"], vocab_size=48_000),
        "latin": DataConfig(corpus=list_train_files("la_ittb", "la_proiel"), language="la", vocab_size=48_000),
        "coptic": DataConfig(
            corpus=list_train_files("cop_scriptorium"), language="other", vocab_size=48_000, validation_share=0.1
        ),
    }


def sample_params(rng: np.random.Generator, is_repeated: bool, seconds: float) -> Params:
    def sample_loguniform(low: float, high: float) -> float:
        return float(f"{low * (high / low) ** rng.random():.3g}")

    ranges: dict[str, Any] = _WIDE_RANGES
    if rng.random() > 1 / 3:
        scale = max(1, seconds / _NARROW_SECONDS)
        ranges = {name: np.multiply(_NARROW_RANGES[name], scale**power) for name, power in _NARROW_EXPONENTS.items()}
    return {
        "num_hidden_layers": round(sample_loguniform(*ranges["layers"])),
        "num_attention_heads": int(rng.choice([2, 4, 8])),
        "hidden_size": 32 * round(sample_loguniform(*ranges["width"]) / 32),
        "batch_size": round(sample_loguniform(*ranges["batch"])),
        "learning_rate": sample_loguniform(*ranges["rate"]),
        "weight_decay": sample_loguniform(1e-2, 2),
        "hidden_dropout_prob": float(rng.choice([0, 0.1, 0.2] if is_repeated else [0, 0, 0, 0.1])),
    }


def resolve_params(params: Params) -> Params:
    return PretrainConfig(**RECIPE | params).resolve_defaults().model_dump()


def record_run(data: PreparedData, params: Params, seconds: float, seed: int) -> dict[str, Any]:
    """Return a final training's losses by token count, as `trial` before its learning rate decays, and `final`."""
    resolved = resolve_params(params)
    tokens = int(seconds * REFERENCE_CPU.predict_tokens_per_second(resolved, data.manifest.vocab_size))
    min_rung = _MIN_TRIAL_STEPS * get_tokens_per_step(resolved) / max(1, tokens) * _EVALUATION_COUNT
    job = PretrainJob(
        PretrainConfig(**resolved),
        data,
        Budget(tokens=max(1, tokens)),
        None,
        resolved["max_length"],
        seed,
        evaluations=_EVALUATION_COUNT,
        rungs=(*(rung for rung in _TRIAL_RUNGS if rung >= min_rung), *_FINAL_RUNGS),
        has_optional_evaluations=False,
        is_validation_sampled=True,
        is_final=True,
    )
    curves: dict[str, Any] = {"seconds": seconds, "trial": [], "final": []}
    for report in run_pretraining(job):
        loss = None if report.failure else round(report.metrics["val_loss"], 3)
        curves["trial" if report.progress <= 0.2 and loss else "final"].append([report.tokens, loss])
    return curves


def sample_recording(datasets: dict[str, PreparedData], budgets: Sequence[float], seed: int) -> dict[str, Any]:
    """Return a `recording` for `record_sample`, with a setting whose step count suits the longest of `budgets`."""
    corpora = [name for name in _CORPUS_CYCLE if max(budgets) <= _MAX_SECONDS.get(name, max(budgets))]
    corpus, rng = corpora[seed % len(corpora)], np.random.default_rng(seed)
    while True:
        params = sample_params(rng, corpus != "tesserae" or max(budgets) > 3840, max(budgets))
        step_seconds = REFERENCE_CPU.predict_step_seconds(resolve_params(params), datasets[corpus].manifest.vocab_size)
        if _MIN_STEPS <= max(budgets) / step_seconds <= _MAX_STEPS:
            budgets = [seconds for seconds in budgets if seconds / step_seconds >= _MIN_STEPS]
            return {"corpus": corpus, "params": params, "budgets": budgets, "seed": seed}


def record_sample(datasets: dict[str, PreparedData], recording: dict[str, Any]) -> dict[str, Any]:
    corpus, params, seed = recording["corpus"], recording["params"], recording["seed"]
    torch.set_num_threads(1)
    data, resolved = datasets[corpus], resolve_params(params)
    manifest, runs = data.manifest, [record_run(data, params, seconds, seed) for seconds in recording["budgets"]]
    return {
        "seed": seed,
        "corpus": corpus,
        "vocab_size": manifest.vocab_size,
        "train_tokens": manifest.train_tokens,
        "unigram_loss": round(compute_unigram_loss(data, resolved["max_length"]), 3),
        "params": params,
        "tokens_per_second": round(float(REFERENCE_CPU.predict_tokens_per_second(resolved, manifest.vocab_size)), 1),
        "runs": runs,
    }


def prepare_datasets(cache_directory: Path) -> dict[str, PreparedData]:
    configs = build_data_configs()
    return {name: prepare_data(DataInputs.from_config(config), cache_directory) for name, config in configs.items()}


def iterate_samples(arguments: argparse.Namespace) -> Iterator[dict[str, Any]]:
    datasets = prepare_datasets(arguments.cache)
    if arguments.settings:
        lines = enumerate(arguments.settings.read_text().splitlines(), arguments.first_seed)
        recordings = [json.loads(line) | {"seed": seed} for seed, line in lines]
    else:
        seeds = range(arguments.first_seed, arguments.first_seed + arguments.count)
        recordings = [sample_recording(datasets, arguments.budgets, seed) for seed in seeds]
    with SPAWN_CONTEXT.Pool(arguments.processes) as pool:
        yield from pool.imap_unordered(partial(record_sample, datasets), recordings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first-seed", type=int, required=True)
    parser.add_argument("--count", type=int, default=20, help="The number of random settings.")
    parser.add_argument("--budgets", type=int, nargs="+", default=[60, 240], help="In seconds of the reference CPU.")
    parser.add_argument("--settings", type=Path, help="JSON lines of corpus, params and budgets to record instead.")
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--cache", type=Path, default=Path("runs/.data"))
    parser.add_argument("--output", type=Path, default=CURVES_FILE)
    arguments = parser.parse_args()
    with arguments.output.open("a") as file:
        for sample in iterate_samples(arguments):
            print(json.dumps(sample, separators=(",", ":")), file=file, flush=True)


if __name__ == "__main__":
    main()
