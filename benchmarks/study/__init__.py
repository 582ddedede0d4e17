"""The reference study, and its page."""
