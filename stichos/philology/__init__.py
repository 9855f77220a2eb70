"""The algorithms behind `LanguageModel`: infilling, variant comparison, scoring and author evaluation."""
