"""Who proposes calls, from the cheapest to the dearest."""
