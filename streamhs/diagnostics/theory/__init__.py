"""What the two papers prove, tested on a model and its data."""
