"""From whatever a user passes as data to a Dataset."""
