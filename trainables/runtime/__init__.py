"""Devices, precision, memory, threads, communication between workers, and snapshots."""
