"""The search of `auto` in plain words."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from tailorfed.report.wording import MISSING, Audience, counted

MOST_LISTED = 200  # clients
_LEAST_NAMED = 0.05
_FATES = {
    "untried": "not tried: the budget was too small",
    "training": "trained to the last round",
    "settled": "stopped improving",
    "dropped": "dropped: too far behind",
    "unaffordable": "stopped to keep within the budget",
    "diverged": "left out: it diverged",
}


@dataclass(frozen=True)
class Search:
    method: str
    sentences: list[str]
    candidates: list[dict[str, Any]]  # `name`, `error`, `round`, `fate`, and `share` where blends are known
    blends: dict[str, list[tuple[int, float]]]  # by client: the places of its candidates, and their shares

    @property
    def has_errors(self) -> bool:
        return any(own["error"] != MISSING for own in self.candidates)

    def in_words(self, client: str) -> str:
        largest = sorted(self.blends[client], key=lambda part: -part[1])
        named = [f"{share:.0%} {self.candidates[at]['name']}" for at, share in largest if share >= _LEAST_NAMED]
        return "; ".join(named)


def searches(results: dict[str, Any]) -> list[Search]:
    entries = [(name, results["methods"][name]) for name in results["ranking"]]
    return [_search(name, entry["search"], results) for name, entry in entries if "search" in entry]


def _search(method: str, search: dict[str, Any], results: dict[str, Any]) -> Search:
    place = {own["name"]: at for at, own in enumerate(search["candidates"])}
    blends = search["blends"]
    candidates = [
        {
            "name": own["name"],
            "error": MISSING if own["error"] is None else "least" if own["error"] == 1 else f"+{own['error'] - 1:.1%}",
            "round": own["kept_round"] or MISSING,
            "fate": _FATES[own["fate"]],
            "share": sum(blend.get(own["name"], 0) for blend in blends.values()) / len(blends) if blends else None,
        }
        for own in search["candidates"]
    ]
    listed = {client: [(place[name], share) for name, share in own.items()] for client, own in blends.items()}
    return Search(method, _sentences(method, search, results), candidates, listed)


def _sentences(method: str, search: dict[str, Any], results: dict[str, Any]) -> list[str]:
    fates = [own["fate"] for own in search["candidates"]]
    noun = Audience.of(results).noun
    rounds = results["methods"][method]["rounds"]
    tried = counted(len(fates) - fates.count("untried"), "candidate")
    if not search["borrowed_rows"]:
        return [
            f"{method} shared one model. Each {noun} tried {tried} for making that its own, and blended them by its "
            f"own held-out rows ({counted(search['folds'], 'fold')}). Nothing of that search left the {noun}.",
            f"It used {search['spent']:,g} of its budget for work, {search['budget']:,g}.",
        ]
    sentences = [
        f"{method} tried {tried}, judged them on {counted(search['held_out_rows'], 'held-out row')} "
        f"({counted(search['folds'], 'fold')}), and used {search['spent']:,g} of its budget of {search['budget']:,g}.",
        f"Each {noun} got a blend of them, chosen by its own held-out rows together with everyone's, which count as "
        f"{search['borrowed_rows']:,} more rows. The models in it were trained on the validation rows too.",
    ]
    if results["data"]["task"] == "classification":
        temperature = search["temperature"]
        needed = (
            "needed no calibration" if temperature == 1 else f"were calibrated with a temperature of {temperature:g}"
        )
        sentences.append(f"The probabilities {needed}.")
    if fates[0] == "unaffordable":
        sentences.append("The best candidate was stopped by the budget, so a new run with a larger --budget may gain.")
    elif fates[0] == "training" and search["candidates"][0]["kept_round"] > rounds - 5:
        sentences.append("The best candidate had not settled, so more --rounds may gain.")
    return sentences
