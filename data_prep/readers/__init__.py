"""Parses each supported file format into documents."""
