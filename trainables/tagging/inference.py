"""Predicts a class for each word. Validation, evaluation and the public `Tagger` all use it."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from stichos.data_prep.errors import InputError
from stichos.data_prep.languages import get_rule_set
from stichos.data_prep.storage.paths import Location
from stichos.data_prep.text.segmentation import is_punctuation
from stichos.data_prep.treebanks.labels import PUNCTUATION_TAG, parse_class_name
from stichos.trainables.data.windows import batch_windows, encode_windows, label_last_subwords
from stichos.trainables.models.checkpoint import Checkpoint, TextSettings
from stichos.trainables.models.roberta import TokenClassifier
from stichos.trainables.runtime import devices

_BATCH_SIZE = 64
_MAX_WORDS_PER_CALL, _MAX_SCORES_PER_CALL = 50_000, 5_000_000


class Predictions(NamedTuple):
    """One element per word, concatenated over the sentences."""

    classes: list[str]
    confidences: list[float]


def load_tagger(directory: Location, device: str = "auto") -> tuple[TokenClassifier, TextSettings]:
    checkpoint = Checkpoint.from_directory(directory)
    if not checkpoint.labels:
        raise InputError(f"{directory} is a language model, not a tagger. Pass a search's tagger directory.")
    model = checkpoint.load_weights(TokenClassifier(checkpoint.config, checkpoint.labels))
    devices.retain_freed_memory()
    return model.to(devices.select_device(device)), checkpoint.text_settings


def get_punctuation_mask(model: TokenClassifier, settings: TextSettings) -> list[bool]:
    return [parse_class_name(name, settings.label).upos == PUNCTUATION_TAG for name in model.labels]


def get_batch_word_count(model: TokenClassifier) -> float:
    """Return the word limit for one call of `predict_classes`, which allocates a score per word and class."""
    return min(_MAX_WORDS_PER_CALL, _MAX_SCORES_PER_CALL / (len(model.labels) + 1))


def predict_classes(
    model: TokenClassifier, settings: TextSettings, sentences: Sequence[Sequence[str]], starts_text: Sequence[bool] = ()
) -> Predictions:
    """A sentence with a true `starts_text` gets no context from the preceding ones.

    If `model` has no punctuation class, punctuation is removed from its input and tagged by rule.
    """
    words = list(itertools.chain.from_iterable(sentences))
    punctuation = set(filter(is_punctuation, set(words)))
    is_punctuation_word = torch.tensor([word in punctuation for word in words], dtype=torch.bool)
    is_punctuation_class = torch.tensor(get_punctuation_mask(model, settings))
    labels = [*model.labels, PUNCTUATION_TAG]
    scores = torch.full((len(words), len(labels)), -torch.inf)
    if is_punctuation_class.any():
        scores[:, :-1] = _compute_word_log_probs(model, settings, sentences, starts_text)
        if get_rule_set(settings.language) != "other":  # In other languages, such a character may have the tag SYM.
            scores[:, :-1].masked_fill_(is_punctuation_word[:, None] & ~is_punctuation_class, -torch.inf)
    else:
        sentences = [[word for word in sentence if word not in punctuation] for sentence in sentences]
        scores[is_punctuation_word, -1] = 0
        scores[~is_punctuation_word, :-1] = _compute_word_log_probs(model, settings, sentences, starts_text)
    confidences, class_ids = scores.softmax(-1).max(-1)
    return Predictions([labels[class_id] for class_id in class_ids.tolist()], confidences.tolist())


@torch.no_grad()
def _compute_word_log_probs(
    model: TokenClassifier, settings: TextSettings, sentences: Sequence[Sequence[str]], starts_text: Sequence[bool]
) -> Tensor:
    """Return each word's log-probabilities, averaged over the subwords that `settings.label_piece` selects."""
    model.eval()
    device = model.classifier.weight.device
    sums = torch.zeros(sum(map(len, sentences)), len(model.labels), device=device)
    counts = np.zeros(len(sums), np.float32)
    windows = encode_windows(settings.tokenizer, sentences, settings.max_length, settings.reads_context, starts_text)
    with devices.make_autocast(device, devices.DTYPES[devices.select_precision("auto", device)]):
        for batch in batch_windows(windows, _BATCH_SIZE, settings.max_length):
            batch = label_last_subwords(batch) if settings.label_piece == "last" else batch
            arrays = batch.input_ids, batch.target_indices, batch.targets
            input_ids, target_indices, word_indices = devices.copy_to_device(arrays, device)
            logits = model(input_ids, target_indices)[: len(word_indices)]
            sums.index_add_(0, word_indices, logits.float().log_softmax(-1))
            np.add.at(counts, batch.targets, 1)
    return sums.cpu() / torch.from_numpy(counts)[:, None]
