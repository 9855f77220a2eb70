"""Turns corpus files into a tokenizer and Arrow shards. The entry point is `dataset/build.py`."""
