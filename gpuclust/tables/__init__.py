"""Clustering of mixed-type tables: column roles, encoding, method selection and explanations."""
