"""Measure gap-filling latency and scoring throughput, or the peak memory of `stichos score` on a book."""

import argparse
import itertools
import os
import random
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from transformers import AutoModelForMaskedLM, AutoTokenizer

from benchmarks.baselines.scoring import compute_pseudo_log_likelihood
from benchmarks.harness.measurement import STICHOS_COMMAND, open_temporary_directory, time_call
from stichos import LanguageModel
from stichos.data_prep.readers.streaming import stream_sentences
from stichos.data_prep.text.enclitics import EncliticSplitter
from stichos.data_prep.text.segmentation import Word, join_words
from stichos.trainables.models.source import ModelSource

SCORED_SENTENCE_COUNT, GAP_COUNT, ROUND_COUNT = 12, 40, 3
GAP_FORMATTERS: dict[str, Callable[[str], str]] = {
    "[MASK]": lambda word: "[MASK]",
    "known prefix": lambda word: f"{word[:2]}[---]",
    "known suffix and approximate length": lambda word: f"[c.{len(word) - 2}]{word[-2:]}",
}


def has_abbreviation(words: list[Word]) -> bool:
    return any(len(word.form) > 1 and "." in word.form for word in words)


def compare_scoring(model: LanguageModel, model_directory: Path, sentences: list[list[Word]]) -> None:
    baseline = AutoModelForMaskedLM.from_pretrained(model_directory)
    tokenizer = AutoTokenizer.from_pretrained(model_directory)
    # The baseline treats an abbreviation's period as a separate word, and cannot split a sentence into windows.
    candidates = (join_words(words) for words in sentences if not has_abbreviation(words))
    short_texts = (text for text in candidates if len(tokenizer.tokenize(text)) + 2 <= tokenizer.model_max_length)
    texts = list(itertools.islice(short_texts, SCORED_SENTENCE_COUNT))

    def score_with_baseline(is_batched: bool) -> list[float]:
        return [compute_pseudo_log_likelihood(baseline, tokenizer, text, is_batched) for text in texts]

    variants = {
        "one pass per token": lambda: score_with_baseline(is_batched=False),
        "one batch per sentence": lambda: score_with_baseline(is_batched=True),
        "Stichos": lambda: [sentence["log_prob"] for sentence in model.score("\u2029".join(texts))],
    }
    rounds = [{name: time_call(variant) for name, variant in variants.items()} for _ in range(ROUND_COUNT)]
    median_seconds = {name: statistics.median(results[name][0] for results in rounds) for name in variants}
    scores = {name: values for name, (_, values) in rounds[0].items()}
    token_count = sum(len(tokenizer.tokenize(text)) for text in texts)
    for name, seconds in median_seconds.items():
        error = max(abs(score - expected) for score, expected in zip(scores[name], scores["Stichos"], strict=True))
        print(
            f"Scoring, {name}: {token_count / seconds:,.0f} tokens/s, "
            f"relative time {seconds / median_seconds['Stichos']:.1f}, maximum difference {error:.1e}"
        )


def sample_gapped_passages(sentences: list[list[Word]], format_gap: Callable[[str], str]) -> Iterator[str]:
    """Yield passages of seven sentences. `format_gap` replaces one word of the middle sentence."""
    rng = random.Random(0)
    while True:
        middle_index = rng.randrange(3, len(sentences) - 3)
        passage = [list(words) for words in sentences[middle_index - 3 : middle_index + 4]]
        word_index = rng.randrange(len(passage[3]))
        word = passage[3][word_index]
        if word.form.isalpha() and len(word.form) > 3:
            passage[3][word_index] = word._replace(form=format_gap(word.form))
            yield " ".join(map(join_words, passage))


def measure_fill_latency(model: LanguageModel, sentences: list[list[Word]]) -> None:
    for name, format_gap in GAP_FORMATTERS.items():
        passages = itertools.islice(sample_gapped_passages(sentences, format_gap), GAP_COUNT)
        latencies_ms = [time_call(model.fill, passage)[0] * 1000 for passage in passages]
        print(f"Filling, {name}: median {statistics.median(latencies_ms):.0f} ms, maximum {max(latencies_ms):.0f} ms")


def measure_scoring_memory(model_directory: Path, sentences: list[list[Word]]) -> None:
    for subset in (sentences[: len(sentences) // 10], sentences):
        with open_temporary_directory() as directory:
            text_file = directory / "book.txt"
            text_file.write_text("\n".join(map(join_words, subset)), encoding="utf-8")
            command = [*STICHOS_COMMAND, "score", "--model", str(model_directory), str(text_file), "--json"]
            seconds, peak_mb = time_call(_measure_peak_megabytes, command)
        print(f"stichos score, {sum(map(len, subset)):,} words with punctuation: {seconds:.0f} s, {peak_mb:,.0f} MB")


def _measure_peak_megabytes(command: list[str]) -> float:
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, wait_status, usage = os.wait4(process.pid, 0)
    if wait_status:
        sys.exit(f"{command} exited with status {os.waitstatus_to_exitcode(wait_status)}.")
    return usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["time", "memory"])
    parser.add_argument("model", type=Path, help="A search's mlm directory.")
    parser.add_argument("book", type=Path)
    arguments = parser.parse_args()
    language = ModelSource.from_address(arguments.model).language
    assert language
    sentences = [sentence.words for sentence in stream_sentences(arguments.book, language, EncliticSplitter())]
    if arguments.benchmark == "memory":
        measure_scoring_memory(arguments.model, sentences)
        return
    model = LanguageModel(arguments.model)
    measure_fill_latency(model, sentences)
    compare_scoring(model, arguments.model, random.Random(0).sample(sentences, len(sentences)))


if __name__ == "__main__":
    main()
