"""The `stichos` command line. Commands import torch, Ray and MLflow lazily."""
