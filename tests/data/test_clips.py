from itertools import islice, pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from surround.data.clips import ClipSchedule, class_balanced_repeats

schedules = st.builds(
    lambda lengths, *rest: ClipSchedule(
        np.split(np.arange(sum(lengths)), np.cumsum(lengths)[:-1]), *rest
    ),
    st.lists(st.integers(1, 12), min_size=1, max_size=5),
    st.integers(1, 5),
    st.integers(1, 6),
    st.integers(0, 99),
)


@given(schedules)
def test_an_epoch_holds_every_frame_and_clips_stay_in_order(schedule):
    batches = list(islice(schedule.batches(), 2 * schedule.batches_per_epoch))
    first_epoch = {draw.frame for batch in batches[: schedule.batches_per_epoch] for draw in batch}
    assert first_epoch == set(np.concatenate(schedule.drives))
    drive_starts = {drive[0] for drive in schedule.drives}
    for slot in zip(*batches, strict=True):
        assert slot[0].starts_clip
        for before, draw in pairwise(slot):
            if not draw.starts_clip:
                assert (draw.frame, draw.seed) == (before.frame + 1, before.seed)
                assert draw.frame not in drive_starts


@given(schedules, st.integers(0, 40))
def test_starting_late_equals_skipping(schedule, start):
    assert list(islice(schedule.batches(start), 9)) == list(
        islice(schedule.batches(), start, start + 9)
    )


def test_class_balancing_evens_out_the_classes():
    has_class = np.eye(3, dtype=bool)[[0] * 90 + [1] * 10]
    schedule = ClipSchedule([np.arange(100)], 1, 1, 0, class_balanced_repeats(has_class))
    frames = np.array([batch[0].frame for batch in islice(schedule.batches(), 2000)])
    assert abs((frames >= 90).mean() - 0.5) < 0.03
