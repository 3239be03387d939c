"""From the bytes of a text file to lines, fields and numbers."""
