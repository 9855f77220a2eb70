"""The search pipeline: config, stored state, tuning, execution on Ray, MLflow tracking and results."""
