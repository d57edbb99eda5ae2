"""Decisions: what happens to a message. Nothing here knows a client's socket."""
