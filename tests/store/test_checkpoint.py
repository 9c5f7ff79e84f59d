import sqlite3

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tailorfed import InputError
from tailorfed.core.tensors.tree import flatten
from tailorfed.methods import Net, Record, Weights
from tailorfed.store.checkpoint import Checkpoint
from tailorfed.store.tree_codec import decode_tree, encode_tree

tensors = st.builds(
    lambda shape, dtype: (
        torch.arange(torch.Size(shape).numel()).reshape(shape).to(dtype).permute(*range(len(shape))[::-1] or [[]])
    ),
    st.lists(st.integers(0, 3), max_size=3),
    st.sampled_from([torch.float32, torch.float64, torch.int64, torch.bool]),
)
names = st.text(max_size=4).filter(lambda name: name != "self")
trees = st.recursive(
    tensors | st.dictionaries(names, tensors, max_size=3).map(Weights),
    lambda inner: st.builds(
        lambda kind, fields: kind(**fields), st.sampled_from([Record, Net]), st.dictionaries(names, inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(derandomize=True, deadline=None)
@given(trees)
def test_any_tree_survives_encoding(tree):
    (ours, layout), (theirs, their_layout) = flatten(tree), flatten(decode_tree(encode_tree(tree)))
    assert layout == their_layout
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


rounds = st.lists(st.tuples(st.sets(st.integers(0, 4)), *[st.booleans()] * 3), min_size=1, max_size=12)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(rounds, st.sampled_from([0, 2500, 10**6]))
def test_it_matches_a_full_history_through_spills_and_crashes(tmp_path_factory, script, memory):
    path = tmp_path_factory.mktemp("checkpoint") / "state"
    store, history, kept, committed = Checkpoint(path, memory_bytes=memory), [{}], 0, ([{}], 0)
    for value, (cohort, keep, commit, crash) in enumerate(script):
        now = len(history)
        history = [*history, history[-1] | {client: 10 * value + client for client in cohort}]
        for client in cohort:
            store.put(client, now, Record(value=torch.tensor(history[now][client])))
        if keep:
            store.keep(kept := now)
        if commit:
            store.commit({"round": now})
            committed = (history, kept)
        if crash:
            store.close()
            store, (history, kept) = Checkpoint(path, memory_bytes=memory), committed
            assert (store.progress or {"round": 0}) == {"round": len(history) - 1}
        for round in (kept, len(history) - 1):
            found = {client: int(state.value) for client in range(5) if (state := store.get(client, round))}
            assert found == history[round]
    store.commit({})
    store.close()
    assert sqlite3.connect(path).execute("SELECT count(*) FROM states").fetchone()[0] <= 2 * 5


def test_a_damaged_or_newer_file_is_refused_by_name(tmp_path):
    (tmp_path / "junk").write_bytes(b"not a database" * 100)
    with pytest.raises(InputError, match="junk is damaged"):
        Checkpoint(tmp_path / "junk")
    Checkpoint(tmp_path / "newer").close()
    sqlite3.connect(tmp_path / "newer").execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match=r"format 99.*Upgrade"):
        Checkpoint(tmp_path / "newer")
