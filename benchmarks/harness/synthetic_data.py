"""Prepared data without a corpus, for measuring throughput and memory."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from tokenizers import Tokenizer, models

from stichos.data_prep.dataset.prepared import MANIFEST_FILE, Manifest, PreparedData
from stichos.data_prep.storage.paths import write_json
from stichos.data_prep.tokenization.shards import write_sentences
from stichos.data_prep.tokenization.tokenizer import SPECIAL_TOKENS


def write_synthetic_data(directory: Path, vocab_size: int, sentence_count: int, sentence_length: int) -> PreparedData:
    """Write `sentence_count` training sentences and one validation sentence, of Zipf-distributed random tokens."""
    data, rng = PreparedData(directory), np.random.default_rng(0)
    directory.mkdir(parents=True)
    for path, count in ((data.train_path, sentence_count), (data.validation_path, 1)):
        ranks = (vocab_size - len(SPECIAL_TOKENS)) ** rng.random(count * sentence_length, np.float32)
        token_ids = ranks.astype(np.int32) + len(SPECIAL_TOKENS) - 1
        sentences = pa.LargeListArray.from_arrays(np.arange(count + 1) * sentence_length, token_ids)
        write_sentences(path, sentences, starts_passage=np.arange(count) == 0)
    Tokenizer(models.BPE()).save(str(data.tokenizer_path))
    manifest = Manifest(
        fingerprint="synthetic",
        language="other",
        vocab_size=vocab_size,
        train_tokens=sentence_count * sentence_length,
        validation_tokens=sentence_length,
        works=1,
        train_words=sentence_count * sentence_length,
        validation_words=sentence_length,
        words_dropped_for_tagger=0,
        words_dropped_for_validation=0,
        validation_works=[],
    )
    write_json(directory / MANIFEST_FILE, manifest.to_dict())
    return data
