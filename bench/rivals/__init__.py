"""What streamhs is compared with, each at its best."""
