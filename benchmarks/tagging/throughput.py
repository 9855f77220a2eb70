"""Compare tagging words/s with transformers' token classification pipeline, on the New Testament."""

from pathlib import Path

from transformers import pipeline

from benchmarks.harness.measurement import open_temporary_directory, time_call
from stichos import Tagger
from stichos.data_prep.config import DataConfig
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.readers.sblgnt import read_splits
from stichos.trainables.config import Budget, PretrainConfig, TaggerConfig
from stichos.trainables.job import FinetuneJob, PretrainJob
from stichos.trainables.mlm.pretrain import run_pretraining
from stichos.trainables.tagging.finetune import run_finetuning

CASE_CONFIGS = {
    "2x128": PretrainConfig(num_hidden_layers=2, hidden_size=128),
    "4x256": PretrainConfig(num_hidden_layers=4, hidden_size=256),
}
PRETRAINING_TOKENS, FINETUNING_SENTENCES = 20_000, 300
PIPELINE_BATCH_SIZES = (8, 32, 128)
# The pipeline truncates inputs that exceed the model's maximum length, so both taggers get short sentences.
MAX_SENTENCE_WORDS = 20


def train_tagger(config: PretrainConfig, data: PreparedData, directory: Path) -> Path:
    """Train a minimal tagger, and return its directory."""
    budget, mlm_directory, tagger_directory = Budget(tokens=PRETRAINING_TOKENS), directory / "mlm", directory / "tagger"
    list(run_pretraining(PretrainJob(config, data, budget, mlm_directory, config.max_length, evaluations=2)))
    train, dev, _ = read_splits().values()
    job = FinetuneJob(TaggerConfig(epochs=1), train[:FINETUNING_SENTENCES], dev, mlm_directory, tagger_directory)
    list(run_finetuning(job))
    return tagger_directory


def measure_speedup(case: str, tagger_directory: Path, lines: list[str]) -> float:
    """Compare Stichos's fastest run with the pipeline's fastest dtype and batch size."""
    tagger, text = Tagger(tagger_directory), "\n".join(lines)

    def time_stichos_tagger() -> float:
        return time_call(list, tagger.conllu(text))[0]

    stichos_seconds, baseline_seconds = time_stichos_tagger(), {}
    for dtype in ("float32", "bfloat16"):
        baseline = pipeline("token-classification", model=str(tagger_directory), dtype=dtype)
        baseline_seconds[dtype] = min(time_call(baseline, lines, batch_size=size)[0] for size in PIPELINE_BATCH_SIZES)
        stichos_seconds = min(stichos_seconds, time_stichos_tagger())
    word_count = len(text.split())
    baselines = ", ".join(f"{word_count / seconds:,.0f} in {dtype}" for dtype, seconds in baseline_seconds.items())
    print(f"{case}: Stichos {word_count / stichos_seconds:,.0f} words/s; pipeline {baselines}", flush=True)
    return min(baseline_seconds.values()) / stichos_seconds


def measure_speedups() -> dict[str, float]:
    train, _, _ = read_splits().values()
    lines = [" ".join(sentence.words) + "." for sentence in train if len(sentence.words) <= MAX_SENTENCE_WORDS]
    with open_temporary_directory() as directory:
        data = prepare_data(DataInputs.from_config(DataConfig(corpus=["sblgnt"])), directory)
        return {
            case: measure_speedup(case, train_tagger(config, data, directory / case), lines)
            for case, config in CASE_CONFIGS.items()
        }
