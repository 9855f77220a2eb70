"""What a search stores in order to resume: its state, its journal, its lock and its checkpoints."""
