"""HTTP out, deadlines and server-sent events."""
