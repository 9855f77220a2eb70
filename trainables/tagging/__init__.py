"""Token classification: fine-tuning, inference and evaluation."""
