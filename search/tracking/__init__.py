"""Exports the journal and the models to MLflow."""
