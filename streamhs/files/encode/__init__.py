"""From columns of categories and text to features."""
