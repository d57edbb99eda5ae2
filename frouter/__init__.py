"""frouter."""
