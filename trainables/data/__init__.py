"""Batches of token ids for pretraining and tagging, and token statistics."""
