"""The RoBERTa modules: definition, initialization, checkpoints, and conversion from Hugging Face models."""
