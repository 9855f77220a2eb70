"""Embeddings of subword features, which tokens with similar spellings share: affixes and paradigms."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Self

import numpy as np
import torch
from scipy import sparse
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn import functional as F

_SUFFIX_LENGTHS, _PREFIX_LENGTHS = (1, 2, 3, 4), (3, 4, 5, 6)
# Below 1, because a token has about ten affixes, which are all updated in the same step.
_PRETRAIN_SCALE, _FINETUNE_SCALE = 0.3, 0.5
# A token has dozens of paradigm features, so their scale is lower.
_PARADIGM_SCALE = 0.15
# A sparse gradient has a row per lookup, so it outgrows the dense gradient with more features per token.
_MAX_SPARSE_FEATURES = 16
# Rarer affixes would double the size of the table that each pretraining step updates.
_MIN_TOKENS_PER_AFFIX = 4
_WHOLE_TOKEN_PREFIX = "is "
_MIN_STEM_LENGTH, _MAX_SUFFIX_LENGTH = 3, 5
_MAX_SUFFIXES, _MIN_FORMS_PER_STEM = 400, 3
_MAX_FEATURES, _MAX_FEATURES_PER_TOKEN = 20_000, 128


class AffixEmbedding(nn.Module):
    """The scaled sum of a token's feature vectors. It is added to the token's embedding, and merged on export."""

    feature_ids: Tensor

    def __init__(self, feature_ids: Tensor, hidden_size: int, scale: float) -> None:
        """`feature_ids` has one row per token, padded with 0."""
        super().__init__()
        self.register_buffer("feature_ids", feature_ids, persistent=False)
        self.vectors = nn.Parameter(torch.zeros(int(feature_ids.max()) + 1, hidden_size))
        self._scale = scale

    @classmethod
    def from_vocabulary(cls, tokenizer: Tokenizer, hidden_size: int) -> Self:
        """For pretraining, where most tokens of a large vocabulary are too rare to learn their morphology."""
        return cls(_build_vocabulary_table(tokenizer), hidden_size, _PRETRAIN_SCALE)

    @classmethod
    def from_treebank(cls, tokenizer: Tokenizer, treebank_ids: Iterable[int], hidden_size: int) -> Self:
        """For fine-tuning, where tokens outside `treebank_ids` would otherwise get no gradient."""
        token_affixes, counts = _count_affixes(tokenizer)
        shared_affixes = {affix for token_id in treebank_ids for affix in token_affixes[token_id] if counts[affix] > 1}
        return cls(_encode_affixes(token_affixes, shared_affixes), hidden_size, _FINETUNE_SCALE)

    @classmethod
    def from_paradigms(cls, tokenizer: Tokenizer, treebank_ids: Iterable[int], hidden_size: int) -> Self:
        """The features are the other suffixes of a token's stem: `bonam` and `bonarum` mark `bonus` as an adjective."""
        feature_ids = build_paradigm_table(list(map(_fold_token, _decode_vocabulary(tokenizer))), treebank_ids)
        return cls(torch.from_numpy(feature_ids), hidden_size, _PARADIGM_SCALE)

    def forward(self, input_ids: Tensor, dropout: float = 0.0) -> Tensor:
        feature_ids = self.feature_ids[input_ids.flatten()]
        if dropout:
            feature_ids = feature_ids * (torch.rand(feature_ids.shape, device=input_ids.device) >= dropout)
        is_sparse = input_ids.is_cpu and feature_ids.shape[1] <= _MAX_SPARSE_FEATURES
        vectors = F.embedding_bag(feature_ids, self.vectors, mode="sum", sparse=is_sparse, padding_idx=0)
        return self._scale * vectors.view(*input_ids.shape, -1)

    def embed_vocabulary(self) -> Tensor:
        return self._scale * F.embedding_bag(self.feature_ids, self.vectors, mode="sum", padding_idx=0)


@lru_cache(maxsize=4)
def _build_vocabulary_table(tokenizer: Tokenizer) -> Tensor:
    """Cached for a worker's next trial, since a large vocabulary takes seconds."""
    token_affixes, counts = _count_affixes(tokenizer)
    shared_affixes = {affix for affix, count in counts.items() if count >= _MIN_TOKENS_PER_AFFIX}
    shared_affixes |= {affix for affix in counts if affix.startswith(_WHOLE_TOKEN_PREFIX) and counts[affix] > 1}
    return _encode_affixes(token_affixes, shared_affixes)


def _encode_affixes(token_affixes: list[list[str]], shared_affixes: set[str]) -> Tensor:
    id_by_affix = {affix: index for index, affix in enumerate(sorted(shared_affixes - {""}), start=1)}
    return torch.tensor([[id_by_affix.get(affix, 0) for affix in affixes] for affixes in token_affixes])


def _decode_vocabulary(tokenizer: Tokenizer) -> list[str]:
    return tokenizer.decode_batch([[token_id] for token_id in range(tokenizer.get_vocab_size())])


def _fold_token(token: str) -> str:
    return "".join(char for char in unicodedata.normalize("NFD", token.lower()) if not unicodedata.combining(char))


def _count_affixes(tokenizer: Tokenizer) -> tuple[list[list[str]], Counter[str]]:
    """Return the affixes of each token, and the token count of each affix."""
    token_affixes = list(map(_list_affixes, _decode_vocabulary(tokenizer)))
    return token_affixes, Counter(itertools.chain.from_iterable(token_affixes))


def _list_affixes(token: str) -> list[str]:
    """Case and accents are folded. An affix longer than `token` is the empty string."""
    folded = _fold_token(token)
    return [
        *(f"ends {folded[-length:]}" if len(folded) >= length else "" for length in _SUFFIX_LENGTHS),
        *(f"begins {folded[:length]}" if len(folded) >= length else "" for length in _PREFIX_LENGTHS),
        _WHOLE_TOKEN_PREFIX + folded if folded else "",
        "capital" if token.lstrip()[:1].isupper() else "",
    ]


def build_paradigm_table(tokens: Sequence[str], treebank_ids: Iterable[int]) -> np.ndarray:
    """Return, per token, the 1-based ids of the features that it shares with `treebank_ids`, padded with 0."""
    features = _extract_paradigm_features(tokens)
    counts = features[sorted(set(treebank_ids))].sum(0)
    most_frequent = np.argsort(-counts, kind="stable")[: min(_MAX_FEATURES, (counts > 1).sum())]
    features = features[:, most_frequent].sorted_indices().tocoo()
    columns = np.arange(features.nnz) - np.searchsorted(features.row, features.row)
    is_kept = columns < _MAX_FEATURES_PER_TOKEN
    table = np.zeros((len(tokens), columns[is_kept].max(initial=0) + 1), np.int32)
    table[features.row[is_kept], columns[is_kept]] = features.col[is_kept] + 1
    return table


def _extract_paradigm_features(tokens: Sequence[str]) -> sparse.csr_array:
    """One column per suffix of a token's most productive stem, and per pair of its suffix and another of its stem.

    The method is language-independent: every split near the end of a token gives a candidate stem and suffix.
    """
    splits = [
        (token_id, token[:end], token[end:])
        for token_id, token in enumerate(tokens)
        for end in range(len(token), len(token) - _MAX_SUFFIX_LENGTH - 1, -1)
        if end >= _MIN_STEM_LENGTH + token.startswith(" ")
    ]
    forms = dict.fromkeys((stem, suffix) for _, stem, suffix in splits)
    form_counts = Counter(stem for stem, _ in forms)
    suffix_counts = Counter(suffix for stem, suffix in forms if form_counts[stem] >= _MIN_FORMS_PER_STEM)
    stem_ids = {stem: index for index, stem in enumerate(form_counts)}
    suffix_ids = {suffix: index for index, (suffix, _) in enumerate(suffix_counts.most_common(_MAX_SUFFIXES))}
    rows = [(token_id, stem_ids[stem], suffix_ids[suffix]) for token_id, stem, suffix in splits if suffix in suffix_ids]
    token_ids, stems, suffixes = np.array(rows, np.int32).reshape(-1, 3).T

    has_suffix = _build_indicator(stems, suffixes, (len(stem_ids), _MAX_SUFFIXES))
    split_suffixes = has_suffix[stems].tocoo()
    is_other = split_suffixes.col != suffixes[split_suffixes.row]
    split_indices, other_suffixes = split_suffixes.row[is_other], split_suffixes.col[is_other]
    pair_ids = suffixes[split_indices] * _MAX_SUFFIXES + other_suffixes
    pair_features = _build_indicator(token_ids[split_indices], pair_ids, (len(tokens), _MAX_SUFFIXES**2))

    order = np.argsort(-has_suffix.sum(1)[stems], kind="stable")
    best_splits = order[np.unique(token_ids[order], return_index=True)[1]]
    best_stems = _build_indicator(token_ids[best_splits], stems[best_splits], (len(tokens), len(stem_ids)))
    return sparse.hstack([best_stems @ has_suffix, pair_features], format="csr")


def _build_indicator(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape)
