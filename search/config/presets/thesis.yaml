# Spanopoulos, "Language Models for Ancient Greek" (2022): its defaults (table 4.1) and its search (table 4.5).
# It took four V100s. Add data.corpus, and data.treebank for a tagger. docs/thesis.md has its sweeps.
data:
  language: grc
  lowercase: true
  strip_accents: true
  vocab_size: 30522
  min_frequency: 2
pretrain:
  # These six apply when a sweep leaves them out of the space.
  num_hidden_layers: 6
  num_attention_heads: 12
  hidden_size: 768
  batch_size: 32
  learning_rate: 1e-4
  weight_decay: 0.01

  intermediate_size: 3072
  hidden_act: gelu
  hidden_dropout_prob: 0.1
  attention_probs_dropout_prob: 0.1
  layer_norm_eps: 1e-12
  max_length: 512
  mask_prob: 0.15
  init: normal
  optimizer: adamw
  warmup_steps: 0
  scheduler: constant
  scheduler_patience: 10
  scheduler_factor: 0.1
  # Not in the table, but in its code.
  scheduler_interval: 10
search:
  trials: 50
  budget: {epochs: 3}
  prune_after: 1
  gpus_per_worker: 1
  space:
    num_hidden_layers: {quniform: [2, 12, 1]}
    num_attention_heads: {quniform: [6, 12, 1]}
    hidden_size: {choice: [256, 512, 768, 1024]}
    batch_size: {choice: [4, 8, 16, 32]}
    learning_rate: {loguniform: [1e-7, 1e-2]}
    weight_decay: {loguniform: [1e-3, 1]}
final:
  budget: {epochs: 1}
tagger:
  epochs: 3
  batch_size: 32
  learning_rate: 1e-4
  classifier_dropout: 0
  bpe_dropout: 0
  optimizer: adamw
  label_piece: all
  affixes: false
  paradigms: false
  train_embeddings: true
  hidden_dropout_prob: 0.1
  morphology_weight: 0
  context: false
