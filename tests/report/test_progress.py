from types import SimpleNamespace

from tailorfed.experiment.output import display


def test_a_slow_first_round_does_not_set_the_pace(monkeypatch, capsys):
    monkeypatch.setattr(display, "time", SimpleNamespace(monotonic=iter([0, 60, 65, 70]).__next__))
    with display.Display(quiet=False).rounds("local", 0, 10) as report:
        for round in (1, 2, 3):
            report(round, "")
    assert capsys.readouterr().err.splitlines() == ["local: round 1 of 10.", "local: round 3 of 10, about 35 s left."]
