"""Torch networks. Only the learner imports these, unless a user's own encoder must act."""
