"""One task each, shared by Python and the command line."""
