"""The learner: its loop, the engine that runs updates, and the update rules."""
