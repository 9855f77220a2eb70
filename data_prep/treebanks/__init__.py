"""The tagger's train, dev and test sets, and its class names."""
