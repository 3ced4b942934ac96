"""The runs of the folder format3. Run with the release 1bdfd91, this file stores them.

    PYTHONPATH=RELEASE/src python -m tests.released.format3

Never store them again.
"""

import tempfile
from dataclasses import replace

import hostab_nb as hs

from .cases import CV, HERE, UD

HELD_OUT = replace(UD, figure="remedies", held_out=0.5)
SIZES = {"dataset": "mnist", "test_per_class": 2, "features": 1, "hidden": 2}
RESPLIT = replace(UD, figure="remedies", task="fl", outer_lr=0.1, resplit=True, task_args=SIZES)
ENDED = [HELD_OUT, RESPLIT, CV]
UNFINISHED = [replace(each, seed=1) for each in ENDED]


def store_folder(folder):
    """This uses the private names of that release."""
    from hostab_nb.experiments import _store, _work

    hs.experiments.run(ENDED, folder, quiet=True)
    for settings in UNFINISHED:
        _store.save(folder, settings.name, settings, _work.Progress(), "cpu")
        progress = _work.advance(settings, _work.Progress(), "cpu", 0)
        assert progress.status == "running"
        _store.save(folder, settings.name, settings, progress, "cpu")
    (folder / ".lock").unlink(missing_ok=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as undisturbed:
        rows = hs.experiments.run(ENDED + UNFINISHED, undisturbed, quiet=True)
    rows.to_csv(HERE / "rows3.csv", index=False)
    store_folder(HERE / "format3")
