"""Where work runs: devices, threads, a cluster, progress and resuming."""
