"""What every layer shares: errors, events, paths, sizes and closed forms."""
