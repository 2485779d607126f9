"""What the latent class methods, AutoKModes and MixtureClustering, have in common."""
