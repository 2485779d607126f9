"""Variants of the exact search in which GPU threads cooperate. Results are bit-identical."""
