# The Greek New Testament, in under five minutes on two cores.
minutes: 4.4
data:
  corpus: [sblgnt]
  treebank: sblgnt
  language: grc
tagger:
  epochs: 6
  bpe_dropout: 0.15
  # The defaults target unseen words, but this treebank covers nearly all of the vocabulary.
  train_embeddings: true
  affix_dropout: 0
  token_dropout: 0
# These apply instead of `minutes` if the command line sets a budget. Such trials are ranked at equal tokens.
manual:
  search:
    trials: 9
    minutes: 1
    budget: {tokens: 400000}
    prune_after: 0.5
    space:
      num_hidden_layers: {quniform: [2, 3, 1]}
      num_attention_heads: {choice: [2, 4]}
      hidden_size: {quniform: [128, 160, 16]}
      batch_size: {choice: [16, 24]}
      learning_rate: {loguniform: [1e-3, 3e-3]}
      weight_decay: {loguniform: [1e-2, 3e-1]}
  final:
    budget: {tokens: 2500000, minutes: 1.25}
