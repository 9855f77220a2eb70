"""String and array operations: normalization, segmentation, folding and editorial markup."""
