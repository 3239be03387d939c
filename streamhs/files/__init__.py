"""From users' files and frames to batches of features, and from those to a store."""
