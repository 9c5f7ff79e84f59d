"""What `adapt` says of the model that it made."""

from __future__ import annotations

from typing import Any

from tailorfed.evaluate.selection import ALONE
from tailorfed.report.wording import VERDICT_WORDS, Units, counted, visible


def adapted_sentences(about: dict[str, Any], results: dict[str, Any]) -> list[str]:
    units = Units.of(results)
    method = about["method"]
    estimate = about["estimate"]
    said = [f"Adapted {method} to {about['client']!r} from {counted(about['rows'], 'row')}, in {about['file']}."]
    if about["earlier"]:
        said.append(f"Its earlier model is kept in {about['earlier']}. Delete the new file to go back to it.")
    if method != results["best_method"]:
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
    comparable = results.get("new_clients", {}).get("rounds") == about["rounds"]
    scored = [own for own in results["methods"][method].get("new_clients") or () if 0 < own["shots"] <= about["rows"]]
    if comparable and scored:
        said.append(
            f"The run's {counted(len(results['new_clients']['clients']), 'held-out client')} reached "
            f"{units.score(scored[-1]['test']['pooled'])} with {counted(scored[-1]['shots'], 'row')} each. "
            "This client may differ."
        )
    return list(map(visible, said))
