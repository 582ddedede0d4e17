"""Torch networks: the learner's, and those of the few kinds of worker that need torch."""
