"""The spelling and word-position properties of each token in a BPE, WordPiece or Unigram vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tokenizers import Tokenizer

from stichos.data_prep.text.arrays import match_regex
from stichos.data_prep.text.folding import fold_forms

# A decoder's output for a token that contains only some of a character's bytes.
REPLACEMENT_CHARACTER = "\ufffd"


@dataclass(frozen=True)
class SubwordVocabulary:
    spellings: pa.Array
    """Word-initial tokens have a leading space. Special tokens are empty."""
    letters: pa.Array
    """The spellings without case or accents."""
    can_start_word: np.ndarray
    can_continue_word: np.ndarray
    """Both this and `can_start_word` are false for punctuation."""
    is_partial: np.ndarray
    can_be_word: np.ndarray

    @classmethod
    def from_tokenizer(cls, tokenizer: Tokenizer) -> "SubwordVocabulary":
        special = {token_id for token_id, token in tokenizer.get_added_tokens_decoder().items() if token.special}
        tokens = [[] if token_id in special else [token_id] for token_id in range(tokenizer.get_vocab_size())]
        spellings = pa.array(decode_tokens(tokenizer, tokens))
        letter = rf"[\pL\pM{REPLACEMENT_CHARACTER}]"
        can_start_word = match_regex(spellings, rf"^ {letter}*$|^ \pL[\pL\pM]*’$")
        can_continue_word = match_regex(spellings, rf"^{letter}+’?$")
        if not can_start_word.any():  # The vocabulary marks word ends instead of word starts.
            can_start_word = can_continue_word
        can_continue_word = can_continue_word | match_regex(spellings, "^ ?’$")
        letters = fold_forms(pc.if_else(can_start_word | can_continue_word, spellings, ""))
        is_partial = match_regex(spellings, REPLACEMENT_CHARACTER)
        can_be_word = can_start_word & ~is_partial & match_regex(letters, ".")
        return cls(spellings, letters, can_start_word, can_continue_word, is_partial, can_be_word)

    @cached_property
    def lengths(self) -> np.ndarray:
        return pc.utf8_length(self.letters).to_numpy()

    def compute_match_fraction(self, pattern: str) -> float:
        """The fraction of multi-letter tokens that match `pattern`; a vocabulary may include every single letter."""
        is_counted = self.lengths >= min(2, self.lengths.max())
        return float(match_regex(self.spellings, pattern)[is_counted].mean())


def decode_tokens(tokenizer: Tokenizer, sequences: Sequence[Sequence[int]]) -> list[str]:
    """Decode each of `sequences` as it would appear in the middle of a text."""
    # Some decoders drop the space before the first token, so prepend a special token.
    prefix_id = min(token_id for token_id, token in tokenizer.get_added_tokens_decoder().items() if token.special)
    prefix_length = len(tokenizer.decode([prefix_id], skip_special_tokens=False))
    decoded = tokenizer.decode_batch([[prefix_id, *sequence] for sequence in sequences], skip_special_tokens=False)
    return [text[prefix_length:] for text in decoded]
