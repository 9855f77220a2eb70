"""Starts or joins a Ray cluster, and reads its capacity."""
