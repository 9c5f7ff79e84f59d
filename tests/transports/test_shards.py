"""How clients and their states are divided and moved."""

import numpy as np
import torch
from support import load_visits

from tailorfed.core.tensors.record import Record
from tailorfed.store.checkpoint import Checkpoint
from tailorfed.transports.ray.actor import read_versions
from tailorfed.transports.ray.payloads import pack, unpack
from tailorfed.transports.ray.shards import assign_shards, restricted


def test_shards_are_balanced_by_rows():
    sizes = np.array([10, 600, 0, 300, 200, 90])
    assert np.bincount(assign_shards(sizes, 2), sizes).tolist() == [600, 600]


def test_a_shard_has_only_its_own_rows():
    whole = load_visits().prepare(0)
    part = restricted(whole, np.array([False, True, False]))
    assert part.train.sizes.tolist() == [0, whole.train.sizes[1], 0]
    assert np.array_equal(part.test.x, whole.test.x[whole.test.of(1)])


def test_a_row_travels_without_its_stack():
    row = torch.arange(10**5).view(1000, 100)[3]
    assert len(pack(row)) < 2 * row.nbytes
    assert torch.equal(unpack(pack(Record(row=row))).row, row)


def test_copying_changes_now_and_then_gives_the_same_latest_and_kept_states():
    generator, source, copy = np.random.default_rng(0), Checkpoint(None, memory_bytes=0), Checkpoint(None)
    copied = 0
    for round in range(1, 200):
        for client in generator.choice(4, 2, replace=False).tolist():
            source.put(client, round, Record(round=torch.tensor(round)))
        if generator.random() < 0.3:
            source.keep(round)
            copy.keep(round)
        if generator.random() < 0.3:
            for version in read_versions(source, range(4), copied, 2**20)[0]:
                copy.put(*version)
            copied = round
            assert [copy.rounds_of(client) for client in range(4)] == [source.rounds_of(client) for client in range(4)]
