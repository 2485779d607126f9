"""The neighbor graph, and what both numeric methods derive from it."""
