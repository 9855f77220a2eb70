"""Run the thesis's sweeps (tables 4.2 to 4.4) as grid searches, at an eighth of its hidden size."""

import argparse
import json
import subprocess
from pathlib import Path

from benchmarks.harness.corpora import get_corpus_path
from benchmarks.harness.measurement import STICHOS_COMMAND, open_temporary_directory
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.search.config.loader import load_config
from stichos.search.layout import DATA_CACHE_DIRECTORY, SearchLayout
from stichos.search.state.journal import Journal
from stichos.search.state.records import Stage
from stichos.trainables.data.batches import load_validation_batch
from stichos.trainables.data.token_statistics import compute_unigram_loss

# An eighth of the hidden size needs eight times the learning rate for the same change in a layer's output.
LEARNING_RATE, LOW_LEARNING_RATE = 8e-4, 8e-6
SMALL_MODEL_OVERRIDES = [
    "data.vocab_size=2048",
    "pretrain.objective=thesis",
    "pretrain.hidden_size=96",
    "pretrain.intermediate_size=384",
    "pretrain.max_length=64",
    "pretrain.batch_size=8",
    "search.budget.tokens=250000",
    "final.budget.tokens=1",
    "final.workers=1",
]
OVERRIDES_BY_TABLE = {
    "4.2": ["search.space={num_hidden_layers: {choice: [2, 4, 8, 12]}}", f"pretrain.learning_rate={LEARNING_RATE}"],
    "4.3": [
        "search.space={num_hidden_layers: {choice: [2, 8]}, num_attention_heads: {choice: [8, 16]}}",
        f"pretrain.learning_rate={LEARNING_RATE}",
    ],
    "4.4": [
        f"search.space={{learning_rate: {{choice: [{LEARNING_RATE}, {LOW_LEARNING_RATE}]}}, "
        "scheduler_patience: {choice: [null, 10]}}",
        "pretrain.num_hidden_layers=8",
        "pretrain.num_attention_heads=8",
    ],
}


def describe_unigram_baseline(config_arguments: list[str]) -> str:
    """Format the loss of a model that copies unmasked tokens and predicts masked ones by unigram frequency."""
    config = load_config(config_arguments)
    data = prepare_data(DataInputs.from_config(config.data), config.output / DATA_CACHE_DIRECTORY)
    batch = load_validation_batch(data, config.pretrain.max_length)
    masked_fraction = len(batch.targets) / batch.input_ids.size
    loss = compute_unigram_loss(data, config.pretrain.max_length)
    return f"{loss:.2f} on the {masked_fraction:.1%} of positions that are masked, {masked_fraction * loss:.3f} on all"


def run_sweep(table: str, config_arguments: list[str], output_directory: Path) -> None:
    overrides = [*OVERRIDES_BY_TABLE[table], "search.method=grid", f"name={table}"]
    command = [*STICHOS_COMMAND, "search", *config_arguments, *overrides, "--json"]
    summary = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"Table {table}")
    journal = Journal(SearchLayout(output_directory / table).journal)
    journal.load_records()
    for trial in journal.list_runs(Stage.TRIAL):
        metrics = trial.points[-1].metrics
        print(
            *(f"{name} {trial.params[name]}," for name in summary["searched"]),
            f"all positions {metrics['thesis_loss_all']:.3f}, masked {metrics['thesis_loss_masked']:.2f},",
            f"last learning rate {metrics['learning_rate']:.0e}",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", choices=OVERRIDES_BY_TABLE, help="The tables to run. Defaults to all.")
    tables = parser.parse_args().tables or OVERRIDES_BY_TABLE
    with open_temporary_directory() as directory:
        full_arguments = ["thesis", f"data.corpus={get_corpus_path('tesserae-greek')}", f"output={directory}"]
        small_arguments = full_arguments + SMALL_MODEL_OVERRIDES
        print(f"Unigram baseline at the thesis's size: {describe_unigram_baseline(full_arguments)}")
        print(f"Unigram baseline at the reduced size: {describe_unigram_baseline(small_arguments)}", flush=True)
        for table in tables:
            run_sweep(table, small_arguments, directory)


if __name__ == "__main__":
    main()
