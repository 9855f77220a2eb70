"""Optimizers, learning-rate schedules, and the engine that accumulates gradients and steps the optimizers."""
