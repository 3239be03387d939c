"""A linear classifier that stays right when labels are wrong, on data larger than memory."""
