"""Loads a Stichos or an external model, and builds a WordScorer for each language that is requested."""

import os
from dataclasses import replace
from functools import cache
from pathlib import Path

from stichos.data_prep.config import Language
from stichos.data_prep.corpus.concordance import Concordance
from stichos.data_prep.dataset.training_index import TrainingIndex
from stichos.data_prep.errors import InputError
from stichos.data_prep.languages import parse_language
from stichos.data_prep.storage.paths import Location
from stichos.data_prep.text.segmentation import SCRIPTS, check_script, detect_language_by_script
from stichos.data_prep.tokenization.vocabulary import SubwordVocabulary
from stichos.philology.lexicon import Lexicon
from stichos.philology.scorer import WordEncoder, WordScorer
from stichos.philology.vocabulary import Paths, read_corpus_paths
from stichos.trainables.mlm.inference import load_huggingface_predictor, load_native_predictor
from stichos.trainables.models.source import ModelSource
from stichos.trainables.runtime.devices import select_device

# An English vocabulary has a few Greek tokens, and a multilingual one has over twice this fraction.
_MIN_SCRIPT_FRACTION = 0.005
# A vocabulary below this ratio was trained on text that normalizes v to u.
_MIN_V_TO_U_RATIO = 0.02


class LoadedModel:
    def __init__(
        self, address: str | os.PathLike[str] | Location, language: Language | None, corpus_paths: Paths, device: str
    ) -> None:
        language = None if language is None else parse_language(language)
        source = ModelSource.from_address(address)
        self._name, self._corpus_paths, self.language = source.name, corpus_paths, language or source.language
        self._is_external = not source.language
        if source.language:
            source.check_language(language or source.language)
            self._predictor = load_native_predictor(source.directory, select_device(device))
        else:
            assert isinstance(source.directory, Path)
            self._predictor = load_huggingface_predictor(source.name, source.directory, select_device(device))
        self._vocabulary = vocabulary = SubwordVocabulary.from_tokenizer(self._predictor.tokenizer)
        self._training_index = index = TrainingIndex(source.directory)
        self._training_lexicon = None
        if index.has_word_counts:
            forms, counts = index.word_counts["word"].combine_chunks(), index.word_counts["count"].to_numpy()
            self._training_lexicon = Lexicon(forms, counts, index.read_concordance)
            # A token that is never a whole word in the training text is only a prefix.
            is_attested = self._training_lexicon.has_folded_forms(vocabulary.letters)
            self._vocabulary = replace(vocabulary, can_be_word=vocabulary.can_be_word & is_attested)
        self._compute_match_fraction = cache(vocabulary.compute_match_fraction)
        self._get_cached_scorer = cache(self._build_scorer)
        if self.language:
            self.get_scorer("")  # Report invalid `corpus_paths` at load time.

    @property
    def training_index(self) -> TrainingIndex | None:
        """None for an external model, and for a Stichos model outside its search directory."""
        return self._training_index if self._training_index.has_ngram_hashes else None

    def get_scorer(self, text: str, language: Language | None = None) -> WordScorer:
        """Raises InputError if the model does not support the script of `text`."""
        language = language or self.language or detect_language_by_script(text)
        check_script(text, language, "the text")
        script = SCRIPTS.get(detect_language_by_script(text))
        if script and self._compute_match_fraction(rf"\p{{{script}}}") < _MIN_SCRIPT_FRACTION:
            raise InputError(f"{self._name} has too few tokens in {script} letters for this text. Use another model.")
        return self._get_cached_scorer(language)

    def _build_scorer(self, language: Language) -> WordScorer:
        has_v = self._compute_match_fraction("v") > _MIN_V_TO_U_RATIO * self._compute_match_fraction("u")
        encoder = WordEncoder(self._predictor, language, keep_v_and_j=has_v and self._is_external)
        lexicon, strip_accents = self._training_lexicon, encoder.strips_accents
        if self._corpus_paths:
            corpus = read_corpus_paths(self._corpus_paths, language, "utf-8")
            text = Concordance.from_chunks(corpus.forms, corpus.chunks, corpus.sentence_bounds, language, strip_accents)
            lexicon = Lexicon(text.forms, text.counts, lambda: text)
        return WordScorer(self._predictor, self._vocabulary, language, encoder, lexicon)
