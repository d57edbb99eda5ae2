"""Phrases: the patterns that an owner writes for a tool."""
