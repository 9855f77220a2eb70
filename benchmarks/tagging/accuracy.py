"""Measure a language model's tagging accuracy on a treebank, over several fine-tuning seeds."""

import argparse
import statistics
import time
from pathlib import Path

import torch

from benchmarks.harness.corpora import get_treebank_path
from benchmarks.harness.measurement import open_temporary_directory
from stichos import Tagger
from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.treebanks.loading import load_treebank
from stichos.search.config.loader import load_finetune_config
from stichos.trainables.job import FinetuneJob
from stichos.trainables.models.checkpoint import Checkpoint, save_checkpoint
from stichos.trainables.models.initialization import init_normal_weights
from stichos.trainables.models.roberta import MaskedLanguageModel
from stichos.trainables.tagging.evaluation import evaluate_tagger
from stichos.trainables.tagging.finetune import run_finetuning


def save_untrained_model(checkpoint: Checkpoint, directory: Path, seed: int) -> Path:
    """Save random weights with the architecture and tokenizer of `checkpoint`, and return `directory`."""
    torch.manual_seed(seed)
    model = MaskedLanguageModel(checkpoint.config)
    init_normal_weights(model)
    save_checkpoint(model, checkpoint.text_settings, directory)
    return directory


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="A search's mlm directory.")
    parser.add_argument("treebanks", nargs="+", help="Paths under $STICHOS_TEST_DATA/treebanks. The first is scored.")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--untrained", action="store_true", help="Replace the model's weights with random ones.")
    parser.add_argument("--data", type=Path, help="The prepared data directory, for tagger.self_training.")
    parser.add_argument("--set", nargs="+", default=[], metavar="tagger.KEY=VALUE")
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments()
    # Randomly initialized embeddings carry no information, so they must not be frozen.
    overrides = ["tagger.train_embeddings=true"] * arguments.untrained + arguments.set
    config, checkpoint = load_finetune_config(overrides).tagger, Checkpoint.from_directory(arguments.model)
    corpus = arguments.data and PreparedData(arguments.data)
    paths = [get_treebank_path(name) for name in arguments.treebanks]
    treebank = load_treebank(list(map(str, paths)), checkpoint.text_settings.language, config.label)
    assert treebank

    accuracies = []
    for seed in arguments.seeds:
        with open_temporary_directory() as directory:
            source = (
                save_untrained_model(checkpoint, directory / "mlm", seed) if arguments.untrained else arguments.model
            )
            job = FinetuneJob(config, treebank.train, treebank.dev, source, directory / "tagger", seed, corpus=corpus)
            start_time = time.perf_counter()
            *_, last_report = run_finetuning(job)
            seconds = time.perf_counter() - start_time
            scores = evaluate_tagger(job.checkpoint, treebank)
            raw_scores = Tagger(job.checkpoint).evaluate(next(paths[0].glob("*-test.conllu*")), raw=True)
        accuracies.append(scores["accuracy"])
        print(
            f"Seed {seed}: dev {last_report.metrics['best_dev_accuracy']:.2%}, test {scores['accuracy']:.2%}",
            f"(UPOS {scores['upos_accuracy']:.2%}), raw text {raw_scores['accuracy']:.2%}, {seconds:.0f} s",
            flush=True,
        )
    print(f"Mean {statistics.mean(accuracies):.2%}, most frequent tag {scores['baseline_accuracy']:.2%}")


if __name__ == "__main__":
    main()
