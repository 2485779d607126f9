"""A partitioned fit: each spatial partition holds its points and the ghost points in their lists.

An executor stores the partitions: on disk, to process them in turn, or on Dask's workers.
"""
