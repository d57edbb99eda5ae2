"""The tools: where they come from, which arguments they take, how they run."""
