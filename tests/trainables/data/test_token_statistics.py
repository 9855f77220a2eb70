import numpy as np
import pyarrow as pa
import torch

from stichos.data_prep.tokenization.shards import write_sentences
from stichos.trainables.data.token_statistics import compute_token_statistics


def test_compute_token_statistics_clusters_tokens_by_context(tmp_path):
    # Each sentence has one token from each of four classes, in order.
    tokens = np.random.default_rng(0).integers(10, size=(20_000, 4)) + np.arange(0, 40, 10)
    sentences = pa.LargeListArray.from_arrays(np.arange(0, tokens.size + 1, 4), tokens.ravel())
    write_sentences(tmp_path / "train.arrow", sentences, np.arange(len(tokens)) == 0)
    rng_state = torch.get_rng_state()
    statistics = compute_token_statistics(tmp_path / "train.arrow", 41)
    assert torch.equal(torch.get_rng_state(), rng_state)

    vectors = torch.nn.functional.normalize(statistics.vectors[:40])
    same_class = torch.arange(40)[:, None] // 10 == torch.arange(40) // 10
    assert torch.equal(vectors @ vectors.T > 0.5, same_class)
    assert statistics.log_probs.argmin() == 40
