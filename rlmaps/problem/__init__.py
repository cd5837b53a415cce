"""A model with its data and free parameters, and finding models and tasks by name."""
