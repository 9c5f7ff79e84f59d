import pandas as pd
import pytest

import tailorfed
from tailorfed import InputError
from tailorfed.option_names import in_python


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("--batch-size cannot be 0.", "`batch_size` cannot be 0."),
        ("Add --runtime ray, or leave --ray-workers out.", 'Add `runtime="ray"`, or leave `ray_workers` out.'),
        ("Add --bad-members 0.2.", "Add `bad_members=0.2`."),
        ("Mend it with --recode b/sex:f=female,m=male.", 'Mend it with `recode="b/sex:f=female,m=male"`.'),
        ("The team's column '--my --time' needs --drop '--x'.", "The team's column '--my --time' needs `drop='--x'`."),
        ("Run `tailorfed run --time` on a--b.csv.", "Run `tailorfed run --time` on a--b.csv."),
    ],
)
def test_flags_become_keywords_and_quoted_text_stays(message, expected):
    assert in_python(message) == expected


def test_the_same_mistake_is_named_in_each_callers_spelling(cli):
    table = pd.DataFrame({"site": ["a", "b"] * 20, "x": range(40), "y": [0, 0, 1, 1] * 10})
    table.to_csv("rows.csv", index=False)
    data = tailorfed.load(table, client="site", target="y")
    with pytest.raises(InputError, match=r"^`batch_size` cannot be 0"):
        tailorfed.run(data, batch_size=0)
    with pytest.raises(InputError, match='`methods="ditto"`'):
        tailorfed.run(data, "fedper", set={"ditto.lam": 1})
    done = cli("run", "rows.csv", "--client", "site", "--target", "y", "--batch-size", 0)
    assert done.stderr.startswith("Error: --batch-size cannot be 0")
