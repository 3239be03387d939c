"""What a model and its data say about each other: errors, suspects and certificates."""
