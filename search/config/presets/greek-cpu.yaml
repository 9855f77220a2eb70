# A Greek corpus of some millions of words, in under an hour on two cores.
# Add data.corpus, and data.treebank for a tagger.
minutes: 45
data:
  language: grc
  # Most words are then one token, which starts from the word's own co-occurrence counts.
  vocab_size: 96000
# These apply instead of `minutes` if the command line sets a budget. Such trials are ranked at equal tokens.
manual:
  pretrain:
    intermediate_size: 384
    affixes: true
    sampled_softmax: true
    compile: false
  search:
    trials: 4
    minutes: 2
    budget: {tokens: 400000}
    prune_after: 0.5
    cpus_per_worker: 2
    # Short trials favour small models and batches, so the space starts at what suits the final training.
    space:
      num_hidden_layers: {quniform: [4, 5, 1]}
      num_attention_heads: {choice: [4, 6]}
      hidden_size: {choice: [192, 216]}
      batch_size: {choice: [96, 128]}
      learning_rate: {loguniform: [1e-3, 2e-3]}
      weight_decay: {loguniform: [2e-2, 1e-1]}
  final:
    budget: {epochs: 20, minutes: 35}
    # Workers would spend much of each step exchanging the embeddings' gradient.
    workers: 1
