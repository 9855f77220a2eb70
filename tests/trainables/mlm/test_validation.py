import numpy as np
import pytest

from stichos.data_prep.config import DataConfig
from stichos.data_prep.dataset.build import prepare_data
from stichos.data_prep.dataset.inputs import DataInputs
from stichos.data_prep.tokenization.tokenizer import MASK_ID, load_tokenizer
from stichos.trainables.data.batches import IGNORE_INDEX
from stichos.trainables.mlm.validation import compute_word_loss


def collect_batches(data):
    batches = []
    loss, _ = compute_word_loss(data, 32, lambda batch: batches.append(batch) or 0.0)
    return batches, loss


def test_target_words_do_not_depend_on_the_tokenizer(toy, toy_data, tmp_path):
    config = DataConfig(corpus=[str(toy.texts)], treebank=toy.treebank.as_posix(), vocab_size=300, validation_share=0.1)
    target_bytes, target_counts, length_losses = [], [], []
    for data in (toy_data, prepare_data(DataInputs.from_config(config), tmp_path)):
        batches, length_loss = collect_batches(data)
        targets = np.concatenate([batch.targets for batch in batches]).tolist()
        target_bytes.append(sorted("".join(map(load_tokenizer(data.tokenizer_path).id_to_token, targets))))
        target_counts.append(len(targets))
        length_losses.append(length_loss)
        for batch in batches:
            assert (batch.input_ids[batch.labels != IGNORE_INDEX] == MASK_ID).all()
    assert target_bytes[0] == target_bytes[1] and target_counts[1] > 1.5 * target_counts[0]
    # The masks reveal more about a word in the small vocabulary, so more is charged for them.
    assert length_losses[1] > length_losses[0] + 0.5


def test_loss_is_the_mean_over_words(toy_data):
    batches, length_loss = collect_batches(toy_data)
    loss, group_losses = compute_word_loss(toy_data, 32, lambda batch: float(len(batch.targets)))
    token_count = sum(len(batch.targets) for batch in batches)
    assert loss - length_loss == pytest.approx(token_count / toy_data.manifest.validation_words)
    assert min(group_losses) <= loss <= max(group_losses)
