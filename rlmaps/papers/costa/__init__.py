"""Costa et al. (2023), Nature Neuroscience 26:107-115."""
