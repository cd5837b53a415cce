"""Training the `network` on all subjects together."""
