"""The protocols for models and tasks, and the pure functions that run them."""
