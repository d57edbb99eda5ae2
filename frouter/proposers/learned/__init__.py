"""Understanding commands with no model: a matcher that is taught by examples."""
