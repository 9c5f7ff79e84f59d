"""Sums in which each member deals only with its neighbours."""

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components

from tailorfed.core.planning.protection import Protection
from tailorfed.network.member.outgoing.masking import Masking
from tailorfed.network.payloads import Payload, open_payload
from tailorfed.network.protocol import Instruction, Reply
from tailorfed.network.transport.exchanges import Channel
from tailorfed.network.transport.gathering import Interrupted
from tailorfed.network.transport.secure_sums import SecureSum, Vector
from tailorfed.network.transport.task_queue import TaskQueue
from tailorfed.privacy import neighbours
from tailorfed.privacy.full_sum import FullMasker, known_to
from tailorfed.privacy.neighbours import Ring
from tailorfed.privacy.secure_sum import SumRefused, counted_words

RULES = Protection("secure-sum")
MEMBERS = 30
REACH = 3


@pytest.fixture
def small_ring(monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_ALL_WITH_ALL", 10)
    monkeypatch.setattr(neighbours, "_REACH", REACH)


class Team(TaskQueue):
    """Real members' sides, which answer as soon as they are asked. `leaving` has those that go at each stage."""

    def __init__(self, folder):
        super().__init__(folder / "inbox")
        self.values = np.random.default_rng(0).normal(size=(MEMBERS, 5))
        self.members = [Masking(RULES, folder / str(client), "scores") for client in range(MEMBERS)]
        self.keys = {client: own.offer(1, {"v": self.values[client]}) for client, own in enumerate(self.members)}
        self.leaving, self.gone, self.most_pieces = {}, set(), 0

    def post(self, instructions):
        super().post(instructions)
        for member_id, posted in instructions.items():
            asked = Instruction.model_validate_json(open_payload(b"".join(posted.payload)).message)
            self.most_pieces = max(self.most_pieces, len(asked.exchange.pieces), len(asked.exchange.survivors))
            self.gone.update(self.leaving.get(asked.kind, ()))
            if int(member_id) not in self.gone:
                exchange, tensors = self.members[int(member_id)].answer(asked.kind, asked.exchange)
                reply = Reply(instruction_id=asked.id, exchange=exchange).model_dump_json(exclude_unset=True)
                self.deliver(member_id, asked.id, b"".join(Payload(reply, tensors)))

    def check(self):
        if self.hold_up:
            raise Interrupted

    def belongs(self, member_id):
        return True

    def is_away(self, member_id):
        return int(member_id) in self.gone

    def total(self, needs_all=False):
        channel = Channel(self, self, {client: str(client) for client in self.keys}, 0, None, needs_all)
        return SecureSum(channel, "1", "scores", {"v": Vector(5)}, RULES).totals(self.keys)["v"]


def test_a_large_sum_is_the_plain_one_when_members_leave_at_every_stage(tmp_path, small_ring):
    team = Team(tmp_path)
    team.leaving = {"share": [4], "mask": [11], "unmask": [20]}
    np.testing.assert_allclose(team.total(), np.delete(team.values, [4, 11], axis=0).sum(axis=0), rtol=1e-12)
    assert team.most_pieces == 2 * REACH + 1


def test_a_large_sum_fails_closed_when_a_neighbourhood_has_left(tmp_path, small_ring):
    team = Team(tmp_path)
    team.leaving = {"unmask": sorted(Ring(team.keys, 2).neighbours(0))[: REACH + 1]}
    with pytest.raises(SumRefused, match="neighbours"):
        team.total()


def test_a_sum_that_needs_all_waits_for_a_member_that_is_away(tmp_path, small_ring):
    team = Team(tmp_path)
    team.leaving = {"mask": [11]}
    with pytest.raises(Interrupted):
        team.total(needs_all=True)
    assert team.awaited() == ["11"]


def test_survivors_are_one_chain_exactly_if_their_masks_link_them_all(small_ring):
    chance, seen = np.random.default_rng(0), set()
    ring = Ring({client: chance.bytes(64) for client in range(MEMBERS)}, min_members=2)
    for _ in range(200):
        survivors = chance.choice(MEMBERS, chance.integers(2, MEMBERS), replace=False).tolist()
        links = np.array([[other in ring.neighbours(client) for other in survivors] for client in survivors])
        assert (links == links.T).all()
        seen.add(is_one := ring.is_one_chain(survivors))
        assert is_one == (connected_components(links)[0] == 1)
    assert seen == {True, False}


def test_a_survey_adds_up_when_each_member_has_only_its_neighbours_keys():
    maskers = [FullMasker() for _ in range(50)]
    rosters = [{other: maskers[other].public for other in known_to(position, 50)} for position in range(50)]
    masked = [own.masked(rosters[number], "q", np.array([number]), members=50) for number, own in enumerate(maskers)]
    assert counted_words(sum(masked), 50).tolist() == [sum(range(50))]
    assert max(map(len, rosters[1:])) == 34
    sealed = maskers[0].deal_secret(rosters[0])
    assert len({own.open_secret(rosters[number], sealed[number]) for number, own in enumerate(maskers)}) == 1
    alone = FullMasker()
    with pytest.raises(SumRefused, match="neighbours"):  # it would otherwise send its words without any mask
        alone.masked({7: alone.public}, "q", np.array([1]), members=50)
