"""The config and tools of a first run."""
