"""Which columns are read, and which of their values are accepted."""
