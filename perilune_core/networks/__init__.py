"""Torch networks. Only the learner imports this package."""
