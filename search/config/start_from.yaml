# With start_from, one of these replaces the preset's settings and the defaults.
# A model that Stichos pretrained keeps the recipe.
native:
  search:
    space:
      batch_size: {choice: [32, 64]}
      learning_rate: {loguniform: [5e-4, 2e-3]}
      weight_decay: {loguniform: [1e-2, 3e-1]}
# Other models were pretrained with AdamW. Their weights are smaller, and need a much lower learning rate.
external:
  pretrain:
    optimizer: adamw
    # It applies if the rate is not searched.
    learning_rate: 1e-4
    mask_prob: 0.15
    hidden_dropout_prob: 0.1
  search:
    space:
      batch_size: {choice: [32, 64]}
      learning_rate: {loguniform: [2e-5, 5e-4]}
      weight_decay: {loguniform: [1e-3, 1e-1]}
  tagger:
    optimizer: null
    learning_rate: null
