"""Whether a store holds every value of X, or only those that are not 0."""

from dataclasses import dataclass

from streamhs.data.density import FEW_CELLS, has_words, suits_dense
from streamhs.model.encoder import Encoder
from streamhs.model.schema import MAX_FEATURES
from streamhs.storage.targets import free_space
from streamhs.support.events import notice
from streamhs.support.paths import PathLike
from streamhs.support.sizes import MIB, format_size

# A dense feature's position, its summary, and its share of a batch and a chunk of one row each.
FEATURE_BYTES = 250
# A sparse store is worth a word when it is this many times smaller, and saves this much.
FAR_SMALLER = 4
WORTH_SAVING = MIB // 4


@dataclass(frozen=True)
class Layout:
    asked: str
    """"dense", "sparse", or "auto": the one that is faster to read."""
    favours_dense: bool
    """Whether "auto" stays dense where it can, for programs that read the store with zarr."""
    target: PathLike
    memory: int

    def is_sparse_when_encoded(self, encoder: Encoder | None) -> bool:
        """For a table's rows, which have about one value for each of its columns, however many."""
        if self.asked != "auto" or encoder is None:
            return self.asked == "sparse"
        shape, n_values = (FEW_CELLS, encoder.n_features), FEW_CELLS * encoder.n_inputs
        return has_words(encoder) or not suits_dense(shape, n_values)

    def is_sparse(self, name: str, shape: tuple[int, int], n_values: int) -> bool:
        if self.asked != "auto":
            return self.asked == "sparse"
        dense_bytes, sparse_bytes = 4 * shape[0] * shape[1], 8 * (n_values + shape[0])
        is_narrow_enough = shape[1] <= min(MAX_FEATURES, self.memory // FEATURE_BYTES)
        if not is_narrow_enough or dense_bytes > max(free_space(self.target), sparse_bytes):
            return True
        if not self.favours_dense:
            return not suits_dense(shape, n_values)
        if dense_bytes > max(FAR_SMALLER * sparse_bytes, sparse_bytes + WORTH_SAVING):
            notice(
                f"{name} is mostly zeros. With --layout sparse, the store would take about "
                f"{format_size(sparse_bytes)} and not {format_size(dense_bytes)}."
            )
        return False
