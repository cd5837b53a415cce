"""Song et al. (2025): pauses in the globus pallidus, and adaptive exploration."""
