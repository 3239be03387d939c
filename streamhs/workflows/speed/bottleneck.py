"""What holds a pass back, and the command that would mend it."""

import shlex
from typing import NamedTuple

from streamhs.engine.passes import Passes
from streamhs.engine.schedulers import memory_for_all_threads
from streamhs.support.sizes import MIB, format_size
from streamhs.workflows.speed.rates import Rates

# A layout is blamed if the same rows in memory go this many times faster.
WORTH_REWRITING = 1.5
# On less data, a pass's fixed costs hide those of any layout.
SMALLEST_TIMED = 4 * MIB


class Bottleneck(NamedTuple):
    cause: str
    """One of budget, network, codec, chunk shape, disk and cores."""
    reason: str
    remedy: str


def bottleneck(passes: Passes, rates: Rates) -> Bottleneck:
    dataset, reader = passes.dataset, passes.dataset.features
    names = shlex.join([name for _, name in dataset.stores] or [dataset.name])
    rewrite = f"streamhs ingest {names} -o fast.zarr"
    fit = f"streamhs fit {names} -o model.json"
    gain = rates.round_in_memory / rates.round_as_found
    in_memory = f"In memory, a round is {gain:.1f} times as fast."

    if need := memory_for_all_threads(passes.scheduler, dataset, passes.plan, passes.n_jobs):
        reason = f"It has room for only {passes.scheduler.slots} of the threads."
        return Bottleneck("budget", reason, f"{fit} --memory {format_size(need)}")
    if gain >= WORTH_REWRITING and dataset.n_rows * passes.plan.row_bytes >= SMALLEST_TIMED:
        parts = [part for _, part in reader.parts]
        if reader.remote:
            return Bottleneck("network", f"Every pass fetches the store. {in_memory}", rewrite)
        if rates.is_cold:
            is_wide = dataset.dtype.itemsize > 2 and not dataset.is_sparse
            smaller = "--dtype float16" if is_wide else "--compression zstd"
            reason = f"The rows are not cached, so a smaller store is read sooner. {in_memory}"
            return Bottleneck("disk", reason, f"{rewrite} {smaller}")
        if any(part.decoded_bytes for part in parts):
            return Bottleneck("codec", f"Every pass decodes the chunks. {in_memory}", rewrite)
        if not dataset.is_sparse and not all(part.is_fast for part in parts):
            reason = f"Chunks are small, or must be rearranged into rows. {in_memory}"
            return Bottleneck("chunk shape", reason, rewrite)
    reason = "The store is read as fast as the cores can take it. Only more of them would help."
    return Bottleneck("cores", reason, f"{fit} --scheduler ADDRESS")
