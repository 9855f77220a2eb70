"""The stages of the pipeline. Each does only the work that the journal lacks."""
