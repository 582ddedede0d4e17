"""Where roles run: in this process, on a Ray of the run's own, or on a cluster."""
