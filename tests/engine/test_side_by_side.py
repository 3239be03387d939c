import threading

import pytest

from streamhs.engine.side_by_side import side_by_side


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_results_keep_their_order_and_calls_may_nest(threads):
    def row(i):
        return side_by_side(lambda j: 10 * i + j, range(4), threads)

    assert side_by_side(row, range(9), threads) == [
        [10 * i + j for j in range(4)] for i in range(9)
    ]


def test_two_items_run_at_once():
    meeting = threading.Barrier(2, timeout=60)
    assert sorted(side_by_side(lambda _: meeting.wait(), range(2), 2)) == [0, 1]


def test_an_error_on_a_helper_reaches_the_caller():
    meeting = threading.Barrier(2, timeout=60)

    def work(_):
        meeting.wait()
        if threading.current_thread() is not caller:
            raise KeyError("helper")

    caller = threading.current_thread()
    with pytest.raises(KeyError, match="helper"):
        side_by_side(work, range(2), 2)
