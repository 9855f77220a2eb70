"""Compare `stichos prepare` with the baseline, and time it on 50 and 500 MB of text. Needs an idle machine."""

import random
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.baselines.preprocessing import read_archive_texts, tokenize_archives
from benchmarks.harness.corpora import get_corpus_path, get_treebank_path
from benchmarks.harness.measurement import STICHOS_COMMAND, open_temporary_directory, time_call

CORPUS_NAMES = ("perseus-greek", "first1k-greek", "tesserae-greek")
VOCAB_SIZE = 4096
BYTES_PER_COPY = 50_000_000


def time_prepare_command(label: str, output_directory: Path, *overrides: str) -> float:
    """Return the command's duration in seconds. Also print the peak of the total RSS of its processes."""
    settings = [f"data.vocab_size={VOCAB_SIZE}", f"output={output_directory}", *overrides]
    command = [*STICHOS_COMMAND, "prepare", "greek-cpu", *settings]
    start_time, peak_bytes = time.monotonic(), 0
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    while process.poll() is None:
        with suppress(psutil.Error):
            process_tree = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in process_tree))
        time.sleep(0.05)
    seconds, output = time.monotonic() - start_time, process.stdout.read()
    if process.returncode:
        sys.exit(output)
    print(f"{label:<32} {seconds:>6.1f} s {peak_bytes / 1e9:>5.2f} GB", flush=True)
    return seconds


def write_shuffled_corpus(directory: Path, copy_count: int) -> None:
    """Write copies of Tesserae Greek. Each has a different word order, so that deduplication removes none."""
    directory.mkdir()
    byte_count = 0
    for file_index, text in enumerate(read_archive_texts(get_corpus_path("tesserae-greek"))):
        words = text.split()
        for copy_index in range(copy_count):
            random.Random(copy_index).shuffle(words)
            file_size = (directory / f"{copy_index}-{file_index}.txt").write_bytes(" ".join(words).encode())
        byte_count += file_size
        if byte_count >= BYTES_PER_COPY:
            return


def main() -> None:
    archives = [get_corpus_path(name) for name in CORPUS_NAMES]
    overrides = [f"data.corpus=[{', '.join(map(str, archives))}]", f"data.treebank={get_treebank_path('grc_perseus')}"]
    with open_temporary_directory() as directory:
        output_directory = directory / "runs"
        stichos_seconds = time_prepare_command("Three Greek corpora", output_directory, *overrides)
        time_prepare_command("Three Greek corpora, cached", output_directory, *overrides)
        for copy_count in (1, 10):
            corpus_directory = directory / str(copy_count)
            write_shuffled_corpus(corpus_directory, copy_count)
            label = f"{copy_count * BYTES_PER_COPY // 10**6} MB of plain text"
            time_prepare_command(label, output_directory, f"data.corpus={corpus_directory}")
        seconds, _ = time_call(tokenize_archives, archives, VOCAB_SIZE, directory / "baseline.npy")
        print(f"{'Three Greek corpora, baseline':<32} {seconds:>6.1f} s, speedup {seconds / stichos_seconds:.1f}")


if __name__ == "__main__":
    main()
