"""The public Python names. Only this layer imports scikit-learn."""
