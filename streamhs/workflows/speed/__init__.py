"""`streamhs bench`: how fast a user's store is read and fitted, and what holds it back."""

from typing import Any

from streamhs.engine.open_passes import open_passes, read_labels
from streamhs.inputs.request import Request
from streamhs.workflows.speed.bottleneck import bottleneck
from streamhs.workflows.speed.rates import measure_rates
from streamhs.workflows.speed.trial import try_fit


def measure(request: Request, memory: str | int, n_jobs: int | None) -> dict[str, Any]:
    """Rates are in bytes of features a second, after any decoding."""
    with open_passes(request, memory, n_jobs) as passes:
        positive = passes.dataset.schema.positive or request.options.positive
        passes = passes.coded(read_labels(passes).for_training(positive))
        rates = measure_rates(passes)
        cause, reason, remedy = bottleneck(passes, rates)
    n_bytes = passes.dataset.n_rows * passes.plan.row_bytes
    is_one_pass = passes.n_scores == 1 and not passes.dataset.is_sparse
    trial = try_fit(request, memory, n_jobs, n_bytes, is_one_pass)
    return {
        "rows": passes.dataset.n_rows,
        "bytes": n_bytes,
        "threads": passes.scheduler.slots,
        "read_limit": rates.limit,
        "round": rates.round_as_found,
        "round_share": rates.round_as_found / rates.limit,
        "round_in_memory": rates.round_in_memory,
        "fit_seconds": trial.seconds,
        "fit_passes": trial.passes,
        "fit_is_measured": trial.is_measured,
        "bottleneck": cause,
        "reason": reason,
        "remedy": remedy,
    }
