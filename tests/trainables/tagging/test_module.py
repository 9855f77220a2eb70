import math

import pytest
import torch

from stichos.data_prep.readers.document import TaggedSentence
from stichos.trainables.config import TaggerConfig
from stichos.trainables.data.batches import IGNORE_INDEX
from stichos.trainables.models.checkpoint import Checkpoint
from stichos.trainables.tagging.module import TaggerTrainingModule
from tests.support.data import generate_sentences


def test_affix_embeddings_reach_unseen_tokens_and_merge(mlm):
    checkpoint, train = Checkpoint.from_directory(mlm), [TaggedSentence([generate_sentences(1, 0)[0][2][0]], ["VERB"])]
    model = TaggerTrainingModule(checkpoint, TaggerConfig().resolve_defaults(64, False, 1), train).eval()
    for affixes in model.affixes:
        affixes.vectors.data[1:].normal_()
    reference, tokens = (
        model.merge_affix_embeddings(),
        checkpoint.text_settings.tokenizer.decode_batch([[n] for n in range(checkpoint.config.vocab_size)]),
    )
    changed_mask = (reference.encoder.words.weight != model.tagger.encoder.words.weight).any(1).tolist()
    with_suffix = [is_changed for token, is_changed in zip(tokens, changed_mask, strict=True) if token.endswith("ει")]
    assert len(with_suffix) > 10 and all(with_suffix) and not all(changed_mask)
    ids, target_indices = torch.arange(300, 330)[None], torch.arange(30)
    torch.testing.assert_close(reference(ids, target_indices), model.tagger.classifier(model(ids, target_indices)))


def test_morphology_loss_skips_words_without_feats(mlm):
    train = [TaggedSentence(["a"], ["NOUN"], feats=["Case=Nom"]), TaggedSentence(["b"], ["NOUN"])]
    model = TaggerTrainingModule(
        Checkpoint.from_directory(mlm), TaggerConfig(morphology_weight=1).resolve_defaults(64, False, 2), train
    )
    model.morphology.bias.data.zero_()
    model.morphology.weight.data.zero_()
    ids, target_indices = torch.tensor([[300]]), torch.tensor([0])
    losses = [model.compute_loss(ids, target_indices, torch.tensor([word])).item() for word in (0, 1, IGNORE_INDEX)]
    assert losses == pytest.approx([math.log(2), 0, 0])
