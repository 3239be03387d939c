"""Gives a fit its feature map: a new one from the pilot, or that of the model it carries on."""

import numpy as np

from streamhs.data.block import Block
from streamhs.diagnostics.row_ids import warn_of_row_ids
from streamhs.engine.passes import Passes
from streamhs.model.feature_map import FeatureMap
from streamhs.model.fitted import Model
from streamhs.sampling.class_pilot import draw_class_pilot
from streamhs.sampling.held_out import LARGEST_SHARE, HeldOut, Role, reporting_folds
from streamhs.sampling.pilot import draw_pilot
from streamhs.solvers.settings import Settings
from streamhs.support.errors import InputError
from streamhs.support.events import notice, warn
from streamhs.support.types import Array
from streamhs.support.wording import counted

# A first batch of fewer rows than this is a poor guide to the shape of a whole stream.
SMALL_FIRST_BATCH = 1000


def start_for(settings: Settings, earlier: Model | None) -> Model | None:
    """The model to start from, unless it has another kind of boundary."""
    if earlier is None or earlier.boundary == settings.boundary:
        return earlier
    notice(
        f"The model to start from has boundary={earlier.boundary!r}, and this fit has "
        f"{settings.boundary!r}, so it starts afresh."
    )
    return None


def map_for_fit(passes: Passes, settings: Settings, earlier: Model | None) -> FeatureMap | None:
    if earlier and earlier.feature_map:
        return earlier.feature_map
    if settings.boundary == "flat":
        return None
    pilot = unmapped_pilot(passes, settings.random_state)
    feature_map = _learned(passes, pilot.take(~_may_report(passes, pilot, settings)), settings)
    if feature_map:  # Ids are no longer whole numbers once they are mapped.
        warn_of_row_ids(passes.dataset, pilot)
    return feature_map


def map_for_stream(passes: Passes, settings: Settings, model: Model | None) -> FeatureMap | None:
    """A stream keeps the map of its model, or else of its first batch."""
    if model and model.boundary != settings.boundary:
        raise InputError(
            f"boundary={settings.boundary!r}, and the model so far has {model.boundary!r}. "
            "partial_fit cannot change it. Set it back, or call fit."
        )
    if model or settings.boundary == "flat":
        return model.feature_map if model else None
    if passes.n_rows < SMALL_FIRST_BATCH:
        warn(
            f"boundary={settings.boundary!r} takes its shape from the first batch, which has only "
            f"{counted(passes.n_rows, 'row')}. Start with thousands, from across the data."
        )
    return _learned(passes, unmapped_pilot(passes, settings.random_state), settings)


def _described(feature_map: FeatureMap) -> str:
    _, pieces, products, bumps = feature_map.group_sizes
    n_curves = len(np.unique(feature_map.curves.columns))
    parts = [f"{counted(n_curves, 'curve')} in {pieces:,} pieces"] * bool(pieces)
    parts += [
        counted(n, name) for n, name in ((products, "product"), (bumps, "Gaussian bump")) if n
    ]
    if not parts:
        return "No column needs a curve. Each is only clipped to its range in training."
    return f"The boundary is made of {', '.join(parts)}."


def _learned(passes: Passes, rows: Block, settings: Settings) -> FeatureMap | None:
    from streamhs.boundaries.learning import find_map  # A flat fit need not import its libraries.

    notice(f"Finding the boundary's shape from a sample of {counted(rows.n_rows, 'row')}.")
    passes.plan.make_room()
    found = find_map(passes, rows, settings.boundary, settings.random_state)
    passes.plan.make_room()
    if isinstance(found, str):
        notice(f"The boundary is kept flat: {found}.")
        return None
    notice(_described(found))
    return found


def unmapped_pilot(passes: Passes, seed: int) -> Block:
    """Rows with the user's own values, even from passes that map them."""
    passes = passes.unmapped()
    if passes.n_scores > 1 or passes.dataset.is_sparse:
        return draw_class_pilot(passes, seed)
    with np.errstate(divide="ignore"):  # A batch may hold no row of one class.
        return draw_pilot(passes, seed, thrifty=True)


def _may_report(passes: Passes, pilot: Block, settings: Settings) -> Array:
    """A mask of the rows that may report the error, however wide the map turns out."""
    seed, n_classes = settings.random_state, len(passes.class_counts)
    by_hash = HeldOut(np.full(n_classes, LARGEST_SHARE), np.zeros(n_classes), seed)
    if pilot.n_rows == passes.n_rows:  # Rows in memory are numbered afresh.
        pilot = pilot._replace(positions=range(pilot.n_rows))
    in_large_fit: Array = by_hash.for_keys(passes).roles(pilot) == Role.REPORTING
    if passes.n_rows > passes.plan.pilot_rows:
        return in_large_fit
    first, *others = reporting_folds(pilot, seed)
    # Where folds report in turn, too few rows would be left.
    return (
        np.zeros_like(first) if others and pilot.n_rows == passes.n_rows else first | in_large_fit
    )
