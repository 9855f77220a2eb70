"""Trains or converts a tokenizer, and stores token ids in Arrow shards."""
