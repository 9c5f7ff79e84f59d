import itertools
from pathlib import Path

from tailorfed.store.files import write_json
from tailorfed.store.trainings import MemberTrainings


def write_training(folder, number):
    (folder / "methods").mkdir(parents=True)
    for name in ("run.json", "results.json", "methods/weights"):
        (folder / name).write_text(str(number))
    write_json(folder / "training.json", {"format": 1, "training": number})


def test_a_kill_at_any_step_of_going_back_loses_and_mixes_nothing(tmp_path, monkeypatch):
    for fatal in itertools.count():
        folder = tmp_path / str(fatal)
        write_training(folder, 2)
        write_training(folder / "trainings" / "1", 1)
        (folder / "my-notes.txt").touch()
        steps, replace = itertools.count(), Path.replace

        def dying(path, target, fatal=fatal, steps=steps, replace=replace):
            if next(steps) == fatal:
                raise KeyboardInterrupt
            return replace(path, target)

        with monkeypatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            try:
                MemberTrainings(folder).use(1)
                break
            except KeyboardInterrupt:
                pass
        trainings = MemberTrainings(folder)
        assert trainings.numbers == [1, 2] and trainings.in_use == (1 if fatal else 2)
        for number, name in itertools.product((1, 2), ("run.json", "results.json", "methods/weights")):
            assert (trainings.folder_of(number) / name).read_text() == str(number)
        assert (folder / "my-notes.txt").exists()
    assert fatal > 8
