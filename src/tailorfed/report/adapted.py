"""What `adapt` says of the model that it made."""

from __future__ import annotations

from typing import Any

from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.selection import ALONE
from tailorfed.report.wording import VERDICT_WORDS, Units, counted, visible


def adapted_sentences(about: dict[str, Any], results: Results) -> list[str]:
    """Returns what to print. `about` is what `adapt` returns, and `results` are the run's."""
    units = Units.of(results)
    method = about["method"]
    estimate = about["estimate"]
    said = [f"Adapted {method} to {about['client']!r} from {counted(about['rows'], 'row')}, in {about['file']}."]
    if about["earlier"]:
        said.append(f"Its earlier model is kept in {about['earlier']}. Delete the new file to go back to it.")
    if method != results.best_method:
        said.append(f"To be sure of using this model, give predict and export --method {method} too.")
    if method == ALONE:
        said.append("That is training alone, which uses nothing of the run. With few rows, try another --method.")
    if estimate is None:
        said.append(f"These rows cannot tell how good it is: {about['no_estimate']}.")
    else:
        said.append(
            f"By {estimate['folds']}-fold cross-validation on these rows, its {units.label} is about "
            f"{units.score(estimate['score'])}."
        )
        if estimate["interval"]:
            said.append(
                f"Training alone on them gives {units.score(estimate['alone'])}. The gain is "
                f"{units.gain(estimate['gain'])}, with a 95% interval of {units.interval(estimate['interval'])}: "
                f"{VERDICT_WORDS[estimate['verdict']]}."
            )
    held_out = results.new_clients
    scored = [scores for scores in results.finished[method].new_clients or () if 0 < scores.shots <= about["rows"]]
    if held_out is not None and held_out.rounds == about["rounds"] and scored:
        said.append(
            f"The run's {counted(len(held_out.clients), 'held-out client')} reached "
            f"{units.score(scored[-1].test.pooled)} with {counted(scored[-1].shots, 'row')} each. "
            "This client may differ."
        )
    return list(map(visible, said))
