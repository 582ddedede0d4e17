"""What is made of a run: scores, pages, videos, exported policies and games against it."""
