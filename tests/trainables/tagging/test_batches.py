import numpy as np
import pytest

from stichos.trainables.data.windows import tokenize_words
from stichos.trainables.models.checkpoint import Checkpoint
from stichos.trainables.tagging.batches import BpeDropout, sample_unlabeled_batches
from tests.support.data import generate_sentences


def test_bpe_dropout_preserves_decoded_words(mlm):
    tokenizer = Checkpoint.from_directory(mlm).text_settings.tokenizer
    words = [word for sentence in generate_sentences(20, 0) for word, _ in sentence]
    rng, encoded_words = np.random.default_rng(0), tokenize_words(tokenizer, [words])
    samplers = (BpeDropout(tokenizer, probability) for probability in (0, 0.5))
    unsplit, split = ([sampler.split_tokens(ids, rng) for ids in encoded_words] for sampler in samplers)
    assert [tokenizer.decode(subwords).strip() for subwords in split] == words
    assert sum(map(len, split)) > 1.3 * sum(map(len, unsplit))


@pytest.mark.parametrize("keep_punctuation", [False, True])
def test_unlabeled_batches_sample_corpus_with_optional_punctuation(toy, toy_data, mlm, keep_punctuation):
    settings = Checkpoint.from_directory(mlm).text_settings
    batches = sample_unlabeled_batches(toy_data, settings, 2000, keep_punctuation, 10, np.random.default_rng(0))
    texts = [text for batch in batches for text in settings.tokenizer.decode_batch(batch.input_ids)]
    words = " ".join(texts).split()
    corpus = " ".join(file.read_text() for file in toy.texts.iterdir()).replace(".", " .")
    assert len(batches) <= 10 and set(words) <= set(corpus.split())
    assert ("." in words) == keep_punctuation
    assert len(words) - words.count(".") == pytest.approx(2000, rel=0.15)
