"""The memory that a fit needs for arrays as large as its model."""

from contextlib import AbstractContextManager, nullcontext

from streamhs.data.dataset import Dataset
from streamhs.data.sparse_reader import SparseReader
from streamhs.engine.memory_plan import BLOCKS, MATRICES, STATE
from streamhs.engine.passes import Passes
from streamhs.kernels.row_steps import table_width
from streamhs.support.allocation import unpooled_from

# The model in float64, and the copy that a user is given or a file is written from.
MODEL_BYTES = 16
# If the budget holds fewer float32 models than this, the allocator's spare ones could overrun it.
SPARE_MODELS = 128


def enough_memory(dataset: Dataset, n_classes: int) -> int:
    """A budget that holds the model, and the solver's state on the columns that can be in use."""
    k, d, reader = _scores(n_classes), dataset.n_features, dataset.features
    used = min(d, reader.n_values) if isinstance(reader, SparseReader) else d
    return int(max(MODEL_BYTES * k * d, _budget_for_steps(k, used, dataset.is_sparse))) + 1


def require_model(passes: Passes, n_classes: int) -> None:
    """Refuse a model that cannot be held, naming a budget that the later steps fit into too."""
    n_bytes = MODEL_BYTES * _scores(n_classes) * passes.n_features
    if n_bytes > passes.plan.memory:
        share = n_bytes / enough_memory(passes.dataset, n_classes)
        passes.plan.require_state(n_bytes, n_classes, share)


def require_steps(passes: Passes) -> None:
    k, d = passes.n_scores, passes.n_features
    need = _budget_for_steps(k, d, passes.dataset.is_sparse)
    passes.plan.require_state(MODEL_BYTES * k * d, len(passes.classes), MODEL_BYTES * k * d / need)


def without_spare_models(passes: Passes) -> AbstractContextManager[None]:
    model_bytes = 4 * passes.n_scores * passes.n_features
    if SPARE_MODELS * model_bytes < passes.plan.memory:
        return nullcontext()
    passes.plan.make_room()
    return unpooled_from(model_bytes // 2)


def _budget_for_steps(k: int, d: int, is_sparse: bool) -> float:
    if is_sparse:  # Three tables of means and variances, and a model.
        return 8 * (d + 1) * (3 * table_width(k) + k + 1) / (STATE + BLOCKS / 2)
    return 16 * k * (d + 1) / MATRICES  # Two points and their averages, in float32.


def _scores(n_classes: int) -> int:
    return 1 if n_classes == 2 else n_classes
