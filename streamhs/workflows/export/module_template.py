"""A streamhs model that needs only NumPy. `streamhs export` wrote this file from streamhs's code.

    import scorer
    scorer.predict([{"age": 39, "plan": "monthly"}])
    scorer.predict_proba(array)  # A column for each of scorer.classes.

The model is in the file of the same name that ends in .weights, which is read on import. Rows are a
list of dicts, an array, a frame or a sparse matrix. A bad row is a ValueError that names it. Any
number of threads may predict at once.
"""

from pathlib import Path

from streamhs.model.light.weights_file import read_weights

_scorer = read_weights(Path(__file__).with_suffix(".weights"))

classes = _scorer.labels
predict = _scorer.predict
predict_proba = _scorer.predict_proba
decision_function = _scorer.decision_function
