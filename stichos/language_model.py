"""The public API for gap filling, variant comparison and scoring with a masked language model."""

import io
import itertools
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from stichos.data_prep.config import Language
from stichos.data_prep.errors import InputError
from stichos.data_prep.readers.apparatus import ApparatusEntry, read_apparatus
from stichos.data_prep.readers.document import ReaderOptions
from stichos.data_prep.readers.streaming import TextInput, stream_sentences
from stichos.data_prep.storage.files import InputFile, get_format_suffix, read_file, read_stream
from stichos.data_prep.storage.paths import Location
from stichos.data_prep.text.enclitics import EncliticSplitter
from stichos.data_prep.text.markup import parse_gaps, parse_variations, read_passage, strip_markup
from stichos.data_prep.text.segmentation import Word, detect_language_by_script, join_words
from stichos.philology.author_evaluation import AuthorEvaluator
from stichos.philology.cloze import Exercise, make_exercises
from stichos.philology.infilling import GapPrediction, fill_gaps
from stichos.philology.loading import LoadedModel
from stichos.philology.scorer import WordScorer
from stichos.philology.scoring import ScoredSentence, Suspect, find_suspects, score_sentences
from stichos.philology.variants import ScoredReading, compare_readings
from stichos.philology.vocabulary import Paths, compute_vocabulary_statistics, read_author

_MAX_RESULTS, _MAX_CHOICES, _MAX_SENTENCES, _MAX_ODDS = 10_000, 26, 100_000, 10**15
_SAMPLE_SENTENCE_COUNT = 200

logger = logging.getLogger("stichos")


class LanguageModel:
    """`model` is a search's `mlm` directory, or the directory or Hub id of any Hugging Face masked language model.

    A `str` input is the text itself, and a `Path` is a file. `language` is an ISO 639 code or `other`. For an
    external model, it defaults to Greek or Latin by the input's script.
    `corpus` names files to count frequencies in, instead of the training text.
    `device` is `cpu`, `cuda`, `cuda:N` or `auto`, which selects a GPU if torch can use one.
    Invalid input raises InputError, as does text in a script that the model does not support.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | Location,
        language: Language | None = None,
        corpus: Paths = (),
        device: str = "auto",
    ) -> None:
        self._model = LoadedModel(model, language, corpus, device)

    @property
    def language(self) -> Language | None:
        return self._model.language

    def fill(self, passage: str | os.PathLike[str], top: int = 10, context: bool = True) -> list[GapPrediction]:
        """Return up to `top` predictions for each gap in `passage`. A gap that no word matches has no entries.

        If `context` is false, the model's input is only the sentence that contains the gap.
        """
        _check_range("top", top, 1, _MAX_RESULTS)
        text = read_passage(passage)
        scorer = self._model.get_scorer(strip_markup(text))
        return fill_gaps(scorer, parse_gaps(text, scorer.language), top, context)

    def compare(self, passage: str | os.PathLike[str]) -> list[ScoredReading]:
        """Return the readings of each `{a|b}`, or of each `app` of a TEI file, in descending order of probability."""
        if isinstance(passage, str) or get_format_suffix(Path(passage)) not in (".xml", ".tei"):
            text = read_passage(passage)
            entries = [ApparatusEntry(variation, []) for variation in parse_variations(text)]
            return list(compare_readings(self._model.get_scorer(strip_markup(text)), entries))
        scorer, path = self._open_source(passage)[0], Path(passage)
        apparatus, app_count = read_apparatus(InputFile(path, read_file(path)), ReaderOptions(scorer.language))
        if not (readings := list(compare_readings(scorer, apparatus))):
            raise InputError(f"{path} has no inline app with two readings. Put each app at the position of its lemma.")
        if skipped_count := app_count - readings[-1]["place"]:
            logger.info("Skipped %s of %s app elements, which lack two inline readings", skipped_count, app_count)
        return readings

    def score(self, source: TextInput, whole_word: bool = False) -> Iterator[ScoredSentence]:
        """Score each sentence independently, in order. `whole_word` masks all tokens of a word, as Cook does."""
        return score_sentences(*self._open_source(source), whole_word)

    def suspects(self, source: TextInput, odds: float = 100, top: int = 100) -> list[Suspect]:
        """Return up to `top` words for which a similar spelling is at least `odds` times as probable, highest first."""
        _check_range("odds", odds, 1, _MAX_ODDS)
        _check_range("top", top, 1, _MAX_RESULTS)
        return find_suspects(*self._open_source(source), odds, top)

    def cloze(self, source: TextInput, count: int = 10, choices: int = 4, seed: int = 0) -> list[Exercise]:
        """Return up to `count` exercises. Each has `choices` words: the answer, and the model's predictions."""
        _check_range("count", count, 1, _MAX_RESULTS)
        _check_range("choices", choices, 2, _MAX_CHOICES)
        if not (exercises := make_exercises(*self._open_source(source), count, choices, seed)):
            raise InputError(
                "the text has 0 eligible sentences. Pass sentences of 4 to 60 words and punctuation marks "
                "that contain a lowercase word of at least 4 letters."
            )
        return exercises

    def author(
        self,
        paths: Paths,
        files: Sequence[str] = (),
        sentences: int = 2500,
        context: bool = False,
        encoding: str = "utf-8",
    ) -> dict[str, Any]:
        """Return an author's vocabulary statistics, with Cook's evaluation of the model under `evaluation`.

        `files` holds glob patterns that select the author's files from `paths`.
        """
        _check_range("sentences", sentences, 1, _MAX_SENTENCES)
        if not (language := self.language):
            language = detect_language_by_script(read_author(paths, files, "other", encoding)[1].sample_text())
        corpus, author = read_author(paths, files, language, encoding)
        evaluator = AuthorEvaluator(self._model.get_scorer(author.sample_text(), language), corpus, author, context)
        evaluation = evaluator.evaluate_model(sentences, self._model.training_index)
        return compute_vocabulary_statistics(author.concordance) | {"evaluation": evaluation}

    def _open_source(self, source: TextInput) -> tuple[WordScorer, Iterator[list[Word]]]:
        if not (language := self.language):
            # Language detection is an extra pass over `source`, so a binary stream is buffered.
            detection_source = source
            if not isinstance(source, str | os.PathLike | io.TextIOBase):
                content = read_stream(Path("the input"), source)
                detection_source, source = io.BytesIO(content), io.BytesIO(content)
            language = detect_language_by_script(_read_sentences(detection_source, "other")[1])
        sentences, sample_text = _read_sentences(source, language)
        return self._model.get_scorer(sample_text, language), sentences


def _read_sentences(source: TextInput, language: Language) -> tuple[Iterator[list[Word]], str]:
    """Return a lazy iterator over all sentences, and the text of the first `_SAMPLE_SENTENCE_COUNT`."""
    sentences = (words for words, _, _ in stream_sentences(source, language, EncliticSplitter()) if words)
    sample = list(itertools.islice(sentences, _SAMPLE_SENTENCE_COUNT))
    return itertools.chain(sample, sentences), " ".join(map(join_words, sample))


def _check_range(name: str, value: float, min_value: float, max_value: float) -> None:
    if not min_value <= value <= max_value:
        raise InputError(f"{name} is {value}. Pass a number from {min_value:,} to {max_value:,}.")
