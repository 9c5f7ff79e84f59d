"""The functions of results and reports, taking and giving the contents of results.json.

Through them the tests check the stored form, and that the report can read it back.
"""

import json

from tailorfed.evaluate.results import build, differences, table
from tailorfed.evaluate.results.model import Results
from tailorfed.evaluate.team import member_scores, totals
from tailorfed.report import page, terminal, wording
from tailorfed.report import verdict as verdicts
from tailorfed.report.sections import clients, curves


def giving_json(function):
    def wrapped(*arguments, **options):
        model = function(*arguments, **options)
        return None if model is None else json.loads(json.dumps(model.stored(), allow_nan=False))

    return wrapped


def taking_json(function):
    return lambda stored, *arguments: function(Results.model_validate(stored), *arguments)


build_results = giving_json(build.build_results)
build_team_results = giving_json(totals.build_team_results)
describe_differences = giving_json(differences.describe_differences)
client_columns = taking_json(clients.client_columns)
curve_panels = taking_json(curves.curve_panels)
featured_method = taking_json(wording.featured_method)
open_scores = taking_json(member_scores.open_scores)
print_summary = taking_json(terminal.print_summary)
render_report = taking_json(page.render_report)
results_table = taking_json(table.results_table)
units_of = taking_json(wording.Units.of)
verdict = taking_json(verdicts.verdict)
