# The defaults of a search within `minutes`. The plan chooses the budgets, the number of trials and the dropout.
pretrain:
  intermediate_ratio: 2
  affixes: true
  sampled_softmax: true
  # Compiling would change the speed that the trials measure.
  compile: false
search:
  space:
    num_hidden_layers: {quniform: [2, 12, 1]}
    num_attention_heads: {choice: [2, 4, 8]}
    hidden_size: {quniform: [96, 768, 32]}
    batch_size: {loguniform: [8, 512]}
    learning_rate: {loguniform: [1e-4, 1e-2]}
    weight_decay: {loguniform: [1e-2, 2]}
final:
  # The trials measure one worker's speed, and more workers would spend much of each step exchanging gradients.
  workers: 1
