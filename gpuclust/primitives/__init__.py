"""The building blocks that the methods share. Each takes a backend and its arrays."""
