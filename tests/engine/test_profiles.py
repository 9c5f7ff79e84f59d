import random
from collections import Counter

import pytest

from tailorfed import InputError
from tailorfed.core.planning.profiles import PRESETS, load_profiles

CLIENTS = [f"c{number}" for number in range(20)]
FILE = """format = 1
[edge]
latency_ms = 7
[edges.north]
gflops = 3
[[devices]]
name = "watch"
clients = ["c3"]
edge = "north"
trusts_edge = true
[[devices]]
gflops = 2.5
dropout = 0.1
edge = "south"
"""


def read(tmp_path, text):
    (tmp_path / "devices.toml").write_text(text)
    return load_profiles(str(tmp_path / "devices.toml"), CLIENTS)


def test_shares_are_exact_and_follow_names_and_the_seed():
    dealt = load_profiles("stragglers", CLIENTS)
    assert Counter(profile.name for profile in dealt) == {"phone": 18, "slow phone": 2}
    assert load_profiles("stragglers", CLIENTS[::-1])[::-1] == dealt != load_profiles("stragglers", CLIENTS, seed=1)
    assert [len(set(load_profiles(name, CLIENTS))) for name in PRESETS] == list(map(len, PRESETS.values()))


def test_a_file_names_clients_and_edges(tmp_path):
    other, _, _, watch, *_ = read(tmp_path, FILE)
    assert (watch.name, watch.trusts_edge, watch.edge_machine.gflops, watch.edge_machine.latency_ms) == (
        "watch",
        1,
        3,
        7,
    )
    assert (other.gflops, other.edge, other.edge_machine.gflops) == (2.5, "south", 100)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "format = 2", "format = 1"),
        ("gflops = 2.5", "gflop = 2.5", "Did you mean 'gflops'"),
        ("gflops = 2.5", "gflops = 0", "number 2, gflops cannot be 0"),
        ("gflops = 2.5", "gflops = nan", "gflops cannot be nan"),
        ("dropout = 0.1", "dropout = 1", "dropout cannot be 1"),
        ('"c3"', '"c33"', "no client 'c33'"),
        ("dropout = 0.1", 'clients = ["c3"]', "two devices"),
        ("dropout = 0.1", 'clients = ["c4"]', "'c0' has no device"),
        ("trusts_edge = true", "share = 2", "both clients and a share"),
        ('edge = "south"', "", "some do not"),
        ("edges.north", "edges.nort", "No device has the edge 'nort'"),
        ("[edge]", "[edge", "not valid TOML"),
    ],
)
def test_an_impossible_file_is_refused_with_the_reason(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, FILE.replace(old, new))


def test_a_garbled_file_is_read_or_refused(tmp_path):
    generator, endings = random.Random(0), Counter()
    names = ["format", "devices", "edge", "edges", "clients", "share", "jitter", "name", "edges.x"]
    values = ["1", "-1", "inf", "true", '""', "[]", "[1]", "[[]]", "{}", "{a = 1}", "[{}]", "1979-05-27", "9" * 400]
    for _ in range(300):
        lines = FILE.splitlines()
        at = generator.randrange(len(lines))
        lines[at : at + generator.choice([0, 1, 20])] = [f"{generator.choice(names)} = {generator.choice(values)}"]
        try:
            endings[len(read(tmp_path, "\n".join(lines)))] += 1
        except InputError:
            endings["refused"] += 1
    assert endings.keys() == {len(CLIENTS), "refused"}
