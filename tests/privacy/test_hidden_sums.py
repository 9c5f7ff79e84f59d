"""Masked and encrypted sums against the plain one."""

import math

import numpy as np
import pytest
from Crypto.Protocol.SecretSharing import Shamir

from tailorfed.core.planning.protection import Protection
from tailorfed.privacy.ckks import EncryptedSum, SecretKey, shape_for
from tailorfed.privacy.full_sum import FullMasker
from tailorfed.privacy.recovery import recovered, split
from tailorfed.privacy.sealing import KeyPair
from tailorfed.privacy.secure_sum import Commitments, Masker, SumRefused, counted_words, routed, to_words, unmasked
from tailorfed.privacy.summands import LARGEST_SUM, OutOfRangeError, check_range
from tailorfed.privacy.words import LARGEST_WIDE, decoded, encoded

RULES = Protection("secure-sum", min_members=3)
STAGES = ("keys", "share", "mask", "unmask")


def summands(seed, members):
    """Of very different sizes, on seats with gaps."""
    random = np.random.default_rng(seed)
    seats, size = random.choice(100, members, replace=False).tolist(), random.integers(1, 3000)
    return {seat: random.normal(size=size) * 10 ** random.uniform(-6, 5, size) for seat in seats}


class Sum:
    """`leaving` are the seats that do not answer at a stage, or at any later one."""

    def __init__(self, values, leaving=None, rules=RULES):
        self.values, self.rules, self.leaving = values, rules, leaving or {}
        self.members = {seat: Masker(rules) for seat in values}
        self.there = set(values)

    def stage(self, name, answer):
        self.there -= set(self.leaving.get(name, ()))
        return {seat: answer(seat, self.members[seat]) for seat in sorted(self.there)}

    def masked(self):
        self.roster = self.stage("keys", lambda _, member: member.public)
        self.received = routed(self.stage("share", lambda _, member: member.share(self.roster)))
        return self.stage("mask", lambda seat, member: member.mask(self.received[seat], to_words(self.values[seat])))

    def total(self):
        self.survivors = self.masked()
        self.given = self.stage("unmask", lambda _, member: member.unmask(self.survivors))
        return unmasked(self.rules, self.roster, self.survivors, sum(self.survivors.values()), self.given)


def assert_right(played):
    total, plain = played.total(), sum(played.values[seat] for seat in played.survivors)
    np.testing.assert_allclose(total, plain, rtol=1e-12, atol=len(played.survivors) * 2.0**-33 + 1e-10)


@pytest.mark.parametrize("stage", [None, *STAGES])
@pytest.mark.parametrize("seed", range(4))
def test_a_secure_sum_is_the_plain_one_when_30_percent_leave(seed, stage):
    values = summands(seed, members=(10, 7, 20, 4)[seed])
    gone = list(values)[: round(0.3 * len(values))]
    played = Sum(values, {stage: gone})
    assert_right(played)
    assert played.survivors.keys() == values.keys() - set(gone if stage in STAGES[:3] else ())


def test_members_may_leave_at_every_stage_of_one_sum():
    seats = list(values := summands(9, 20))
    assert_right(Sum(values, {"keys": seats[:6], "share": seats[6:8], "mask": seats[8:10], "unmask": seats[10:12]}))


@pytest.mark.parametrize("stage", STAGES[1:])
@pytest.mark.parametrize(("threshold", "fewest"), [(None, 6), (0.8, 8), (1, 10)])
def test_below_the_threshold_it_fails_closed(stage, threshold, fewest):
    seats, rules = list(values := summands(1, 10)), Protection("secure-sum", min_members=3, threshold=threshold)
    assert_right(Sum(values, {stage: seats[fewest:]}, rules))
    with pytest.raises(SumRefused, match=f"only {fewest - 1} members"):
        Sum(values, {stage: seats[fewest - 1 :]}, rules).total()


@pytest.mark.parametrize("stage", STAGES[:3])
def test_no_sum_has_fewer_than_the_least_number_of_members(stage):
    seats = list(values := summands(2, 6))
    with pytest.raises(SumRefused, match="only 4 members are left in the sum, and it needs 5"):
        Sum(values, {stage: seats[:2]}, Protection("secure-sum", min_members=5)).total()


def test_too_few_shares_do_not_take_the_masks_off():
    """Even for a server that ignores the threshold."""
    played = Sum(summands(3, 6), rules=Protection("secure-sum", threshold=0.8))
    played.total()
    four = dict(list(played.given.items())[:4])
    with pytest.raises(SumRefused, match="did not cancel"):
        unmasked(RULES, played.roster, played.survivors, sum(played.survivors.values()), four)


def test_masked_words_look_like_noise_and_are_new_in_every_sum():
    values = dict.fromkeys(range(3), np.zeros(20_000))
    first, second = Sum(values).masked(), Sum(values).masked()
    for words in (first[0], first[0] - second[0], first[0] - first[1], sum(first.values())):
        ones = np.unpackbits(words.view(np.uint8)).reshape(-1, 64).mean(axis=0)
        assert np.abs(ones - 0.5).max() < 0.025


def test_a_member_answers_each_stage_in_one_way_only_even_after_a_restart():
    played = Sum(summands(4, 5))
    played.total()
    seat, other = list(played.values)[:2]
    before, words = played.members[seat], to_words(played.values[seat])
    member = Masker(RULES, before.secret, Commitments.model_validate_json(before.vows.model_dump_json()))

    def without(pieces):
        return {key: value for key, value in pieces.items() if key != other}

    assert member.share(played.roster) == before.vows.sent
    assert np.array_equal(member.mask(played.received[seat], words), played.survivors[seat])
    assert member.unmask(played.survivors) == played.given[seat]
    with pytest.raises(SumRefused, match="another roster"):
        member.share(without(played.roster))
    with pytest.raises(SumRefused, match="masked for other members"):
        member.mask(without(played.received[seat]), words)
    with pytest.raises(SumRefused, match="unmasked for other survivors"):
        member.unmask(without(played.survivors))


def test_a_share_that_was_changed_or_misrouted_is_refused():
    played = Sum(summands(5, 3))
    roster = {seat: member.public for seat, member in played.members.items()}
    received = routed({seat: member.share(roster) for seat, member in played.members.items()})
    a, b, c = roster
    for piece in (bytes(len(received[a][b])), received[c][b], received[b][a]):
        with pytest.raises(ValueError, match="changed on the way"):
            played.members[a].mask(received[a] | {b: piece}, to_words(np.zeros(2)))


@pytest.mark.parametrize("seed", range(4))
def test_secrets_are_recovered_as_the_library_recovers_them(seed):
    random = np.random.default_rng(seed)
    members = int(random.integers(2, 40))
    secret, needed = random.bytes(16), members // 2 + 1
    shares = Shamir.split(needed, members, secret)
    given = [shares[number] for number in sorted(random.choice(members, needed, replace=False))]
    assert recovered(*zip(*given, strict=True)) == Shamir.combine(given) == secret
    ours = list(enumerate(split(secret, needed, members), start=1))
    assert Shamir.combine(ours[-needed:]) == secret != Shamir.combine(ours[: needed - 1])
    assert not set(ours) & set(enumerate(split(secret, needed, members), start=1))


@pytest.mark.parametrize("seed", range(4))
def test_wide_words_add_up_numbers_of_any_size(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(7, 300)) * 10.0 ** random.integers(-12, 24, 300)
    total = decoded(sum(encoded(own, wide=True) for own in values), wide=True)
    np.testing.assert_allclose(total, [math.fsum(column) for column in values.T], rtol=1e-12, atol=1e-24)
    beyond = decoded(encoded(np.array([1e200, -np.inf, np.nan]), wide=True), wide=True)
    assert beyond.tolist() == [LARGEST_WIDE, -LARGEST_WIDE, LARGEST_WIDE]


@pytest.mark.parametrize("members", [2, 3, 33, 40])
def test_a_full_sum_shows_the_total_and_nothing_without_every_member(members):
    words = np.random.default_rng(members).integers(-1000, 1000, (members, 2000))
    maskers = [FullMasker() for _ in words]
    roster = {seat: masker.public for seat, masker in enumerate(maskers)}
    sent = [masker.masked(roster, "first", own) for masker, own in zip(maskers, words, strict=True)]
    assert np.array_equal(counted_words(sum(sent), members), words.sum(axis=0))
    for seen in (sent[0], sum(sent[1:]), sent[0] - maskers[0].masked(roster, "second", words[0])):
        assert np.abs(np.unpackbits(seen.view(np.uint8)).reshape(-1, 64).mean(axis=0) - 0.5).max() < 0.06
    with pytest.raises(SumRefused, match="another roster"):
        maskers[0].masked({0: roster[0]}, "third", words[0])
    sealed = maskers[0].deal_secret(roster)
    (secret,) = {masker.open_secret(roster, sealed[seat]) for seat, masker in enumerate(maskers)}
    assert not any(secret in piece for piece in sealed.values())


def test_only_its_receiver_opens_a_seal():
    sender, receiver, other = (KeyPair(bytes([n] * 32)) for n in range(3))
    sealed = sender.seal(b"the key", receiver.public)
    assert receiver.open(sealed, sender.public) == b"the key" and b"the key" not in sealed
    with pytest.raises(ValueError, match="changed on the way"):
        other.open(sealed, sender.public)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_largest_values_that_are_allowed_do_not_wrap(sign):
    largest, key, encrypted = np.full(2048, sign * (LARGEST_SUM / 4 - 1.001)), SecretKey(), EncryptedSum()
    check_range(largest, 4, "w")
    assert_right(Sum(dict.fromkeys(range(4), largest)))
    for _ in range(4):
        encrypted.add(key.encrypt(largest))
    np.testing.assert_allclose(key.decrypt(encrypted.packed(), 2048), 4 * largest, rtol=1e-12)
    for beyond in (largest * 1.0001, largest * np.nan, largest * np.inf):
        with pytest.raises(OutOfRangeError, match="'w' is beyond 536,870,911"):
            check_range(beyond, 4, "w")


@pytest.mark.parametrize("seed", range(5))
def test_an_encrypted_sum_is_the_plain_one_of_whoever_came(seed):
    values, key, total = list(summands(seed, 10).values())[seed % 2 * 3 :], SecretKey(), EncryptedSum()
    values[0][0] = -sum(own[0] for own in values[1:])
    noise = np.random.default_rng(seed).normal(size=len(values[0]) // 2 + 1)
    for own in values:
        packed = SecretKey(key.stored).encrypt(own)
        assert packed.shape == shape_for(len(own))
        total.add(packed)
    assert key.decrypt(total.packed(), 1)[0] == 0
    total.add_plain(noise)
    plain = sum(values) + np.pad(noise, (0, len(values[0]) - len(noise)))
    np.testing.assert_allclose(key.decrypt(total.packed(), len(plain)), plain, atol=5e-9, rtol=0)
    assert np.median(np.abs(SecretKey().decrypt(total.packed(), len(plain)) - plain)) > 1e8


def test_what_is_no_ciphertext_leaves_the_sum_as_it_was():
    key, total = SecretKey(), EncryptedSum()
    total.add(sound := key.encrypt(np.ones(3000)))
    empty, cut = sound.copy(), sound.copy()
    empty[1], cut[1, 1] = 0, 1
    for packed in (empty, cut):
        with pytest.raises(ValueError, match="its ciphertext"):
            total.add(packed)
    assert np.array_equal(key.decrypt(total.packed(), 3000), np.ones(3000))
