"""Predicts the speed and the loss of a setting, and divides a time limit between the stages."""
