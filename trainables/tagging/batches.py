"""The tagger's training batches, from the treebank and from the unlabeled corpus. The labels are word indices."""

import itertools
import json
import math
from collections.abc import Iterable, Iterator

from numpy.random import Generator, default_rng
from tokenizers import Tokenizer

from stichos.data_prep.dataset.prepared import PreparedData
from stichos.data_prep.text.segmentation import Word, is_punctuation
from stichos.data_prep.tokenization.shards import Shard
from stichos.data_prep.tokenization.tokenizer import build_word_splitter
from stichos.trainables.data import windows
from stichos.trainables.data.batches import Batch
from stichos.trainables.job import FinetuneJob
from stichos.trainables.models.checkpoint import TextSettings

# Varies the packing between epochs, and trains the tagger on sentences without context too.
_SEQUENCE_BREAK_PROB = 0.15
# Hugging Face pipelines tag every subword, so non-final subwords need some training.
_NON_FINAL_LABEL_PROB = 0.15
_SENTENCES_PER_SPAN = 8


class BpeDropout:
    """Undoes each merge with `probability`, to simulate unseen words. The dropout of `tokenizers` cannot be seeded."""

    def __init__(self, tokenizer: Tokenizer, probability: float) -> None:
        self._probability = probability
        model = json.loads(tokenizer.to_str())["model"]
        vocab, merges = model["vocab"], model.get("merges", [])
        self._merged_pairs = {
            vocab[left + right]: (vocab[left], vocab[right]) for left, right in merges if left + right in vocab
        }

    def split_tokens(self, token_ids: Iterable[int], rng: Generator) -> list[int]:
        subwords = []
        for token_id in token_ids:
            is_split = token_id in self._merged_pairs and rng.random() < self._probability
            subwords += self.split_tokens(self._merged_pairs[token_id], rng) if is_split else [token_id]
        return subwords


def iterate_epochs(job: FinetuneJob, settings: TextSettings) -> Iterator[list[Batch]]:
    """Yield each epoch's shuffled treebank batches, indefinitely."""
    assert job.config.batch_size
    rng, max_length = default_rng(job.seed), settings.max_length
    encoded_words = windows.tokenize_words(settings.tokenizer, (sentence.words for sentence in job.train))
    bpe_dropout = BpeDropout(settings.tokenizer, job.config.bpe_dropout)
    while True:
        sampled_words = [bpe_dropout.split_tokens(token_ids, rng) for token_ids in encoded_words]
        word_counts = [len(sentence.words) for sentence in job.train]
        if settings.reads_context:
            starts_group = rng.random(len(word_counts)) < _SEQUENCE_BREAK_PROB
            word_counts = windows.pack_sentences(word_counts, sampled_words, max_length, starts_group)
        epoch_windows = list(windows.split_windows(word_counts, sampled_words, max_length))
        rng.shuffle(epoch_windows)
        batches = list(windows.batch_windows(epoch_windows, job.config.batch_size, max_length))
        if settings.label_piece == "last":
            keep_masks = [rng.random(batch.labels.shape) < _NON_FINAL_LABEL_PROB for batch in batches]
            batches = list(map(windows.label_last_subwords, batches, keep_masks))
        yield [batches[index] for index in rng.permutation(len(batches))]


def sample_unlabeled_batches(
    corpus: PreparedData, settings: TextSettings, word_count: int, punctuate: bool, max_batches: int, rng: Generator
) -> list[Batch]:
    """Sample about `word_count` words from random spans of `corpus`, without punctuation unless `punctuate`."""
    shard, tokenizer, encoded_sentences = Shard.from_file(corpus.train_path), settings.tokenizer, []
    span_count = math.ceil(word_count * shard.sentence_count / corpus.manifest.train_words / _SENTENCES_PER_SPAN)
    for first in rng.integers(shard.sentence_count, size=span_count):
        bounds = shard.sentence_bounds[first : first + _SENTENCES_PER_SPAN + 1]
        encoded_sentences += [shard.tokens[start:end].tolist() for start, end in itertools.pairwise(bounds)]
    splitter, sentences = build_word_splitter(), []  # Some decoders attach punctuation to the preceding word.
    for text in tokenizer.decode_batch(encoded_sentences):
        forms = (form for form, _ in splitter.pre_tokenize_str(text) if punctuate or not is_punctuation(form))
        sentences.append([word.form for word in settings.enclitics.split_words([Word(form, True) for form in forms])])
    sampled_windows = windows.encode_windows(tokenizer, sentences, settings.max_length, settings.reads_context)
    batch_size = max(1, math.ceil(len(sampled_windows) / max_batches))
    batches = list(windows.batch_windows(sampled_windows, batch_size, settings.max_length))
    return [windows.label_last_subwords(batches[index]) for index in rng.permutation(len(batches))]
