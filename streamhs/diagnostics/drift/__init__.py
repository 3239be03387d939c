"""Whether new rows are like a model's training rows, judged by its summary of those."""
