"""The public API for tagging. Torch is imported only when a Tagger is constructed."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from stichos.conllu_writer import TaggedWord, to_conllu
from stichos.data_prep.config import Label, Language
from stichos.data_prep.errors import add_text_number_to_errors
from stichos.data_prep.parallel import batch_by_size
from stichos.data_prep.readers.conllu import to_tagged_sentences
from stichos.data_prep.readers.streaming import InputSentence, TextInput, stream_sentences
from stichos.data_prep.storage.paths import Location, parse_location
from stichos.data_prep.text.segmentation import Word, check_script
from stichos.data_prep.treebanks.labels import PUNCTUATION_TAG, check_column, parse_class_name
from stichos.data_prep.treebanks.loading import read_conllu


class Tagger:
    """Loads the tagger in the directory `folder`.

    A `source` is a text as a `str`, a `Path` to files of any corpus format, or a binary stream. CoNLL-U input keeps
    its word segmentation. Invalid input raises InputError, as does text in a script that the model does not support.
    `device` is `cpu`, `cuda`, `cuda:N` or `auto`, which selects a GPU if torch can use one.
    """

    def __init__(self, folder: str | os.PathLike[str] | Location, device: str = "auto") -> None:
        from stichos.trainables.tagging.inference import load_tagger

        self._model, self._settings = load_tagger(parse_location(folder), device)
        self._analyses = {name: parse_class_name(name, self.label) for name in [*self._model.labels, PUNCTUATION_TAG]}

    @property
    def language(self) -> Language:
        return self._settings.language

    @property
    def label(self) -> Label:
        """The CoNLL-U column that the tagger was trained on. The output always includes UPOS."""
        return self._settings.label

    def tag(self, source: TextInput) -> Iterator[list[TaggedWord]]:
        """Yield the tagged words of each sentence in `source`, in order."""
        return (words for words, _ in self._tag_sentences(self._read_sentences(source)) if words)

    def conllu(self, source: TextInput) -> Iterator[str]:
        """Yield the CoNLL-U block of each sentence in `source`, in order."""
        tagged = enumerate(self._tag_sentences(self._read_sentences(source)), start=1)
        return (to_conllu(words, number, sentence.conllu_sentence) for number, (words, sentence) in tagged)

    def tag_each(self, texts: Sequence[str]) -> list[tuple[list[TaggedWord], str]]:
        """Return the words and the CoNLL-U of each of `texts`. They share batches for speed, but not context."""

        def read_texts() -> Iterator[InputSentence]:
            for index, text in enumerate(texts):
                with add_text_number_to_errors(index):
                    yield from (sentence._replace(text_index=index) for sentence in self._read_sentences(text))

        words_by_text: list[list[TaggedWord]] = [[] for _ in texts]
        blocks_by_text: list[list[str]] = [[] for _ in texts]
        for words, sentence in self._tag_sentences(read_texts()):
            words_by_text[sentence.text_index] += words
            blocks = blocks_by_text[sentence.text_index]
            blocks.append(to_conllu(words, len(blocks) + 1, sentence.conllu_sentence))
        return list(zip(words_by_text, map("".join, blocks_by_text), strict=True))

    def evaluate(self, conllu_file: str | os.PathLike[str], raw: bool = False) -> dict[str, Any]:
        """Score the tagger against `conllu_file`, using its gold word segmentation.

        For `raw_accuracy` the tagger segments the running text, and a segmentation mismatch counts as an error.
        If `raw` is true, that applies to all scores.
        """
        from stichos.trainables.tagging.evaluation import compute_accuracy, score_classes, tag_raw_text, tag_sentences

        gold = to_tagged_sentences(read_conllu(Path(conllu_file)), conllu_file)
        gold_words = [sentence.words for sentence in gold]
        check_column(gold, self.label, conllu_file)
        check_script("".join(map("".join, gold_words)), self.language, conllu_file)
        raw_predicted = tag_raw_text(self._model, self._settings, gold)
        predicted = raw_predicted if raw else tag_sentences(self._model, self._settings, gold_words)
        raw_accuracy = compute_accuracy(gold, raw_predicted, self.label)
        return {**score_classes(gold, predicted, self.label), "raw_accuracy": raw_accuracy}

    def _read_sentences(self, source: TextInput) -> Iterator[InputSentence]:
        return stream_sentences(source, self.language, self._settings.enclitics)

    def _tag_sentences(self, sentences: Iterable[InputSentence]) -> Iterator[tuple[list[TaggedWord], InputSentence]]:
        from stichos.trainables.tagging.inference import get_batch_word_count, predict_classes

        for batch in batch_by_size(sentences, lambda sentence: len(sentence.words), get_batch_word_count(self._model)):
            forms = [[word.form for word in sentence.words] for sentence in batch]
            starts_text = [False, *(left.text_index != right.text_index for left, right in itertools.pairwise(batch))]
            predictions = zip(*predict_classes(self._model, self._settings, forms, starts_text), strict=True)
            for sentence in batch:
                yield [self._make_tagged_word(word, *next(predictions)) for word in sentence.words], sentence

    def _make_tagged_word(self, word: Word, class_name: str, confidence: float) -> TaggedWord:
        upos, xpos, feats = self._analyses[class_name]
        return TaggedWord(word.form, upos, word.space_after, confidence, xpos, feats)
