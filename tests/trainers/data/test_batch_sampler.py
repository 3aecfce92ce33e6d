from hypothesis import given
from hypothesis import strategies as st

from trainers.data.batch_sampler import GroupedBatchSampler, group_indices_by_image

SMALL_INTEGERS = st.integers(1, 3)


def collect_steps(groups, batch_size, batches_per_step, world_size, repeats):
    """Return each step's entries over all ranks, without padding."""
    samplers = [
        GroupedBatchSampler(groups, 0, batch_size, batches_per_step, rank, world_size, repeats)
        for rank in range(world_size)
    ]
    batches_by_rank = [list(sampler) for sampler in samplers]
    assert {len(rank_batches) for rank_batches in batches_by_rank} == {len(samplers[0])}
    assert all(batch for rank_batches in batches_by_rank for batch in rank_batches)
    return [
        sorted(
            entry
            for rank_batches in batches_by_rank
            for batch in rank_batches[start : start + batches_per_step]
            for entry in batch
            if not entry.is_padding
        )
        for start in range(0, len(samplers[0]), batches_per_step)
    ]


@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=30),
    SMALL_INTEGERS,
    SMALL_INTEGERS,
    SMALL_INTEGERS,
    SMALL_INTEGERS,
)
def test_steps_do_not_depend_on_batch_split(
    images, batch_size, batches_per_step, world_size, repeats
):
    groups = group_indices_by_image(images, 2)
    steps = collect_steps(groups, batch_size, batches_per_step, world_size, repeats)
    assert steps == collect_steps(groups, batch_size * batches_per_step * world_size, 1, 1, repeats)
    indices = sorted(entry.example_index for step in steps for entry in step)
    assert indices == sorted(list(range(len(images))) * repeats)


def test_groups_stay_together_and_each_epoch_is_reshuffled():
    sampler = GroupedBatchSampler(group_indices_by_image("abcdefabcdef", 2), seed=1, batch_size=2)
    first = [[entry.example_index for entry in batch] for batch in sampler]
    sampler.set_epoch(1)
    assert sorted(first) == [[start, start + 6] for start in range(6)]
    assert first != [[entry.example_index for entry in batch] for batch in sampler]
