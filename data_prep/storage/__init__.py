"""File access: local paths, buckets, archives and atomic writes."""
