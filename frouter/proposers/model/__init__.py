"""A model as a proposer."""
