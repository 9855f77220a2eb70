"""Runs training jobs on Ray Tune and Ray Train, and records their reports."""
