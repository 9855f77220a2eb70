# A Greek corpus of some millions of words, in under an hour on a recent GPU.
# Add data.corpus, and data.treebank for a tagger.
minutes: 55
data:
  language: grc
  vocab_size: 96000
search:
  gpus_per_worker: 1
final:
  # All the GPUs of one node.
  workers: null
tagger:
  trials: 3
# These apply instead of `minutes` if the command line sets a budget. Such trials are ranked at equal tokens.
manual:
  pretrain:
    affixes: true
    sampled_softmax: true
    # The corpus repeats many times.
    hidden_dropout_prob: 0.1
    warmup_steps: 100
  search:
    trials: 12
    minutes: 10
    budget: {tokens: 2e7}
    prune_after: 0.5
    cpus_per_worker: 2
    space:
      num_hidden_layers: {quniform: [8, 12, 2]}
      num_attention_heads: {choice: [8, 12]}
      hidden_size: {choice: [384, 480, 576]}
      # Muon's cost per step is small at these batch sizes.
      batch_size: {choice: [384, 512]}
      learning_rate: {loguniform: [7e-4, 1.5e-3]}
      weight_decay: {loguniform: [1e-1, 2e-1]}
  final:
    budget: {epochs: 60, minutes: 38}
