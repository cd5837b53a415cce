"""The models and tasks that rlmaps knows by name."""
