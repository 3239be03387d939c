"""solver="auto". `docs/method.md` describes it, and `solver.py` is where a fit begins."""
