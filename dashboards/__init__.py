"""Renders the HTML report, the model cards, the vocabulary plot and the MLflow views."""
