"""What makes any update rule fast: precision, threads, and replay of a captured update."""
