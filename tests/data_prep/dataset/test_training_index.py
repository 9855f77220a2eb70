import shutil
from collections import Counter

import numpy as np
import pytest
from tokenizers import Tokenizer

from stichos.data_prep.corpus.concordance import to_canonical_forms
from stichos.data_prep.dataset.training_index import NGRAMS_FILE, TrainingIndex
from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.document import TaggedSentence
from stichos.data_prep.tokenization.shards import Shard
from tests.support.data import format_as_text, generate_sentences, prepare_texts, write_file


def decode_lines(data, path):
    shard, tokenizer = Shard.from_file(path), Tokenizer.from_file(str(data.tokenizer_path))
    rows = [row.tolist() for row in np.split(shard.tokens, shard.sentence_bounds[1:-1])]
    return [line.replace(" .", ".").strip() for line in tokenizer.decode_batch(rows)]


def test_training_index_counts_words_and_detects_training_sentences(texts, tmp_path, monkeypatch):
    monkeypatch.setattr("stichos.data_prep.dataset.training_index._SENTENCES_PER_BATCH", 100)
    data, index = prepare_texts(texts), TrainingIndex(tmp_path / "run" / "mlm")
    index.write_index(data)
    train, validation = (
        to_canonical_forms(decode_lines(data, path), "grc") for path in (data.train_path, data.validation_path)
    )
    assert dict(zip(*index.word_counts.to_pydict().values(), strict=True)) == Counter(sum(train, []))  # noqa: RUF017
    assert index.read_concordance().count_phrase(["καί", "ὁ"]) == sum(" καί ὁ " in " ".join(words) for words in train)
    assert all(map(index.contains_words, train)) and not index.contains_words(["ἄλλο"])
    # The toy language has few distinct n-grams, so some validation sentences consist of training n-grams.
    assert sum(index.contains_words(words) for words in validation if len(words) > 5) < 0.1 * len(validation)
    longest = max(train, key=len)
    assert index.contains_words(["ἄλλο", *(word.title() for word in longest[:6]), "τι"]) and not index.contains_words(
        ["ἄλλο", *longest[:5], "τι"]
    )

    (tmp_path / "link").symlink_to(index.model_directory)
    assert TrainingIndex(tmp_path / "link").contains_words(longest)
    moved = TrainingIndex(shutil.copytree(index.model_directory, tmp_path / "elsewhere" / "mlm"))
    assert moved.has_word_counts and not moved.has_ngram_hashes and moved.read_concordance() is None
    continued = TrainingIndex(tmp_path / "elsewhere" / "further")
    continued.write_index(
        prepare_texts(write_file(tmp_path / "new.txt", format_as_text(generate_sentences(100, 9)))),
        start_from=index.model_directory,
    )
    assert (
        continued.contains_words(longest)
        and continued.is_complete
        and not moved.has_ngram_hashes
        and moved.read_concordance() is None
    )
    assert continued.find_seen_sentences(
        [TaggedSentence(longest, []), TaggedSentence(["ἄλλο"], [])], "grc"
    ).tolist() == [True, False]
    (from_unindexed := TrainingIndex(tmp_path / "third" / "mlm")).write_index(data, start_from=tmp_path / "unrecorded")
    assert not from_unindexed.is_complete
    write_file(index.model_directory.parent / NGRAMS_FILE, "cut short")
    with pytest.raises(InputError, match="damaged"):
        TrainingIndex(index.model_directory).contains_words(longest)


def test_find_ngrams_file_reads_only_parquet_footers(toy_data, tmp_path, monkeypatch):
    TrainingIndex(tmp_path / "mlm").write_index(toy_data)
    monkeypatch.delattr("pyarrow.parquet.ParquetFile.read")
    assert TrainingIndex(tmp_path / "mlm").find_ngrams_file() == tmp_path / NGRAMS_FILE
