"""Learns the feature map of a boundary that is not flat, from the pilot.

`search.py` proposes maps made of `curves`, `products` and `landmarks`, and judges each by a quick
`trial` fit. `choice.py` decides whether the best of them is worth having.
"""
