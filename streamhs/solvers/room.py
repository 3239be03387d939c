"""The memory that a fit needs for arrays as large as its model."""

from streamhs.data.sparse_reader import SparseReader
from streamhs.engine.memory_plan import BLOCKS, MATRICES, STATE
from streamhs.engine.passes import Passes
from streamhs.kernels.row_steps import table_width

# The model in float64, and the copy that a user is given or a file is written from.
MODEL_BYTES = 16


def require_model(passes: Passes, n_classes: int, known_need: int = 0) -> None:
    """Refuse a model that cannot be held, naming a budget that the later steps fit into too.

    A budget of `known_need` has been found necessary already.
    """
    k, d, reader = _scores(n_classes), passes.n_features, passes.dataset.features
    used = min(d, reader.n_values) if isinstance(reader, SparseReader) else d
    need = max(MODEL_BYTES * k * d, known_need)
    whole = max(need, _budget_for_steps(k, used, passes.dataset.is_sparse))
    if need > passes.plan.memory and whole > known_need:
        passes.plan.require_state(MODEL_BYTES * k * d, n_classes, MODEL_BYTES * k * d / whole)


def require_steps(passes: Passes) -> None:
    k, d = passes.n_scores, passes.n_features
    need = _budget_for_steps(k, d, passes.dataset.is_sparse)
    passes.plan.require_state(MODEL_BYTES * k * d, len(passes.classes), MODEL_BYTES * k * d / need)


def _budget_for_steps(k: int, d: int, is_sparse: bool) -> float:
    if is_sparse:  # Three tables of means and variances, and a model.
        return 8 * (d + 1) * (3 * table_width(k) + k + 1) / (STATE + BLOCKS / 2)
    return 16 * k * (d + 1) / MATRICES  # Two points and their averages, in float32.


def _scores(n_classes: int) -> int:
    return 1 if n_classes == 2 else n_classes
