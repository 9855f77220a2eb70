"""Masked language modeling: pretraining, inference and error analysis."""
