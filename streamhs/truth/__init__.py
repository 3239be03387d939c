"""True labels, from each row's held-out scores and what reviewers or annotators said of it."""
