"""The MLflow UI: its server, and each search's saved view."""
