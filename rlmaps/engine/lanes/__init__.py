"""The fast engine: a traced step, rewritten so that every operation runs across lanes."""
