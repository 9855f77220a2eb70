"""The in-memory corpus: loading, cleaning, deduplication and the train/validation split."""
