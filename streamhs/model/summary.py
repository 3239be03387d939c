"""What a model keeps of its training rows, to tell when new ones differ. It holds no row.

Each row gives some *measures*: its watched numbers, then the length of all its numbers, then for
each encoded column how many watched terms it has.
"""

from dataclasses import dataclass, fields
from typing import Annotated, Any, Self

import msgspec
import numpy as np

from streamhs.model.packed import PackedMatrix, packed
from streamhs.model.schema import Schema
from streamhs.support.types import Array

N_CUTS = 8
# The columns of `shares`.
ZERO, GAP, ABOVE = 0, 1, slice(2, None)


@dataclass(frozen=True, eq=False)
class Summary:
    rows: int
    """How many rows it was measured on."""
    numbers: Array
    """(w,) the numeric features that are watched, in rising order."""
    terms: Array
    """(t,) the same for categories and words."""
    cuts: Array
    """(m, N_CUTS) values that part each measure's range, between those that occurred."""
    shares: Array
    """(m, 2 + N_CUTS) of rows in which it is 0, is a filled gap, or else is above each cut."""
    moments: Array
    """(2, m) its mean and standard deviation."""
    term_shares: Array
    """(t,) of rows that have each term."""
    relations: Array
    """(w, w) the covariances of the numbers' quartiles, or empty where they are many."""
    means: Array
    """Of every numeric feature, or empty where they are many."""
    class_shares: Array
    """(K,) of rows for which each class is predicted."""
    score_spreads: Array
    """The standard deviation of the scores, and then of each encoded column's part in them."""

    def to_json(self) -> dict[str, Any]:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        return {"rows": self.rows} | {
            name: packed(np.atleast_2d(values)) for name, values in arrays.items() if values.size
        }

    @classmethod
    def from_json(cls, record: Any, schema: Schema, n_classes: int) -> Self:
        """A field that is wrong is a ValueError that names it."""
        try:
            found = msgspec.convert(record, _Record)
        except msgspec.ValidationError as error:
            raise ValueError(f"`training.summary`: {error}") from None
        arrays = {
            name: stored.unpacked(f"training.summary.{name}") if stored else np.zeros((1, 0))
            for name in _ARRAYS
            for stored in [getattr(found, name)]
        }
        n_encoded = len(schema.encoder.columns) if schema.encoder else 0
        w, t = arrays["numbers"].size, arrays["terms"].size
        m, r = w + 1 + n_encoded, w if found.relations else 0
        shapes = {
            **{"numbers": (w,), "terms": (t,), "term_shares": (t,), "class_shares": (n_classes,)},
            **{"cuts": (m, N_CUTS), "shares": (m, 2 + N_CUTS), "moments": (2, m)},
            "relations": (r, r),
            "means": (schema.n_numbers if found.means else 0,),
            "score_spreads": (1 + n_encoded,),
        }
        last_term = schema.encoder.starts[-1] if schema.encoder else 0
        limits = {"numbers": (0, schema.n_numbers), "terms": (schema.n_numbers, last_term)}
        for name, shape in shapes.items():
            values, is_sound = arrays[name].ravel(), arrays[name].size == np.prod(shape)
            if name in limits:
                values, (low, high) = values.astype(np.intp), limits[name]
                is_sound = (np.diff([low - 1, *values, high]) > 0).all() or not len(values)
            if not is_sound:
                raise ValueError(f"`training.summary.{name}` does not suit the model's features")
            arrays[name] = values.reshape(shape)
        return cls(found.rows, **arrays)


_ARRAYS = [field.name for field in fields(Summary)[1:]]
_Record: Any = msgspec.defstruct(
    "Summary",
    [
        ("rows", Annotated[int, msgspec.Meta(ge=1)]),
        *((n, PackedMatrix | None, None) for n in _ARRAYS),
    ],
)
