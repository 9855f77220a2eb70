"""Builds and caches the prepared dataset, with its statistics and the index of a model's training text."""
