import time

import pytest

from distractor.storage.background import write_in_background


def test_items_are_written_in_order_with_a_bounded_backlog():
    written, backlogs = [], []

    def generate_items():
        for number in range(20):
            backlogs.append(number - len(written))
            yield number

    write_in_background(lambda number: (time.sleep(0.001), written.append(number)), generate_items())
    assert written == list(range(20))
    assert max(backlogs) <= 2


@pytest.mark.parametrize("numbers", [[0, 1, 2, 3], [1, 2, 3, 0]])
def test_a_failed_write_is_raised(numbers):
    with pytest.raises(ZeroDivisionError):
        write_in_background(lambda number: 1 / number, numbers)
