"""The files and text that describe a search: summary, scores, model cards and report."""
