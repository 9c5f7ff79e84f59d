"""Local training: its settings, phases, batches and optimizers."""
