"""The config schema, the search space, the presets and their loader. Nothing here imports torch or Ray."""
