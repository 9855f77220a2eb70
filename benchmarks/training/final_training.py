"""Run only a preset's final training, from newly initialized weights. Needs no Ray or MLflow."""

import argparse
from pathlib import Path

from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.dataset.training_index import TrainingIndex
from stichos.search.config.loader import load_config
from stichos.trainables.job import PretrainJob
from stichos.trainables.mlm.pretrain import run_pretraining


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="The output directory of `stichos prepare`.")
    parser.add_argument("model", type=Path, help="A new directory for the model.")
    parser.add_argument("preset", help="Each dimension of its manual search space is set to its minimum.")
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    arguments = parser.parse_args()
    config = load_config([arguments.preset, f"data.corpus={arguments.data}", "minutes=null", *arguments.overrides])
    params = {name: min(dimension.extremes) for name, dimension in config.search.space.items()}
    job = PretrainJob(
        config.build_trial_config(params),
        PreparedData(arguments.data),
        config.final.budget,
        arguments.model,
        config.validation_length,
        is_final=True,
        author_share=config.final.author_share,
    )
    for report in run_pretraining(job):
        metrics = ", ".join(f"{name} {value:.4g}" for name, value in report.metrics.items())
        print(f"{report.tokens:,} tokens: {report.failure or metrics}", flush=True)
    TrainingIndex(arguments.model).write_index(job.data)


if __name__ == "__main__":
    main()
