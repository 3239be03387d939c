"""Whether a store holds every value of X, or only those that are not 0."""

from dataclasses import dataclass

from streamhs.data.density import FEW_CELLS, suits_dense
from streamhs.model.schema import MAX_FEATURES, Schema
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
    memory: int
    dense_store: PathLike | None = None
    """A store that "auto" keeps dense where it can, for programs that read it with zarr."""

    def is_sparse_for_table(self, schema: Schema) -> bool:
        """A table's rows have about one value for each of its columns, however many they are."""
        if self.asked != "auto" or schema.encoder is None:
            return self.asked == "sparse"
        return not suits_dense(schema, FEW_CELLS, FEW_CELLS * schema.encoder.n_inputs)

    def is_sparse(self, name: str, schema: Schema, n_rows: int, n_values: int) -> bool:
        if self.asked != "auto":
            return self.asked == "sparse"
        if schema.n_features > min(MAX_FEATURES, self.memory // FEATURE_BYTES):
            return True
        if self.dense_store is None:
            return not suits_dense(schema, n_rows, n_values)
        dense_bytes, sparse_bytes = 4 * n_rows * schema.n_features, 8 * (n_values + n_rows)
        if dense_bytes > max(free_space(self.dense_store), sparse_bytes):
            return True
        if dense_bytes > max(FAR_SMALLER * sparse_bytes, sparse_bytes + WORTH_SAVING):
            notice(
                f"{name} is mostly zeros. With --layout sparse, the store would take about "
                f"{format_size(sparse_bytes)} and not {format_size(dense_bytes)}."
            )
        return False
