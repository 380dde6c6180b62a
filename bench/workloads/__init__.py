"""What the experiments run."""
