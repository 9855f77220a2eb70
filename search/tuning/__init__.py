"""Chooses which settings to try, and which trials to prune."""
