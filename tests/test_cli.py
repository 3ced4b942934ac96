"""hostab run, as a user meets it: real processes, real signals, a real Dask cluster."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from dataclasses import replace

import psutil
import pytest
import torch
from PIL import Image

import hostab_nb as hs
from hostab_nb.cli import main
from hostab_nb.experiments import _grids, _runner

G3 = ["run", "g3", "--profile", "quick"]
# The command itself, with g3 cut down and a checkpoint after every step.
SMALL = """
import sys
from hostab_nb import cli
from hostab_nb.experiments import _grids, _runner
_runner._SLICE = 0
_grids._PROFILES["quick"]["g3"].update(T=15, K=(2, 3))
sys.exit(cli.main())
"""


def shrink(patch, **changes):
    patch.setitem(
        _grids._PROFILES["quick"], "g3", {"inner_lr": 0.1, "T": 15, "K": (2, 3)} | changes
    )


def numbers(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*/*.csv")}


def wait_for(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    with pytest.MonkeyPatch.context() as patch:
        shrink(patch)
        assert main([*G3, "--out", str(folder)]) == 0
    assert len(numbers(folder)) == 4
    return numbers(folder)


@pytest.fixture(autouse=True)
def _keep_plot_style():
    import matplotlib

    with matplotlib.rc_context():
        yield


@pytest.mark.parametrize("figure", _grids.FIGURES)
def test_each_figure_runs_and_is_drawn(figure, tmp_path, monkeypatch, capsys):
    monkeypatch.delenv("HOSTAB_DATA", raising=False)  # quick needs embedded data only
    runs = [replace(s, T=2) for s in _grids.grid(figure, "quick")]
    monkeypatch.setattr(hs.experiments, "grid", lambda *_: runs)
    assert main(["run", figure, "--out", str(tmp_path)]) == 0
    assert "0 runs done" in capsys.readouterr().out
    assert set(hs.experiments.load(tmp_path).run) == {s.name for s in runs}
    assert len(Image.open(tmp_path / "figures" / f"{figure}.png").getcolors(10**6)) > 50
    assert (tmp_path / "figures" / f"{figure}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(("stop", "jobs"), [(signal.SIGINT, 1), (signal.SIGKILL, 2)])
def test_a_stopped_run_resumes_to_the_same_numbers(
    stop, jobs, undisturbed, tmp_path, monkeypatch, capsys
):
    shrink(monkeypatch)
    command = [*G3, "--out", str(tmp_path)]
    # A shell ignores SIGINT in its background jobs, and they would pass that on.
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + SMALL
    line = [sys.executable, "-c", script, *command, "--jobs", str(jobs)]
    with subprocess.Popen(line, stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_for(lambda: list(tmp_path.glob("*/*.npz")) or process.poll() is not None)
            process.send_signal(signal.SIGSTOP)
            workers = psutil.Process(process.pid).children()
            assert main(command) == 2
            assert f"another hostab run, which holds {tmp_path}/.lock" in capsys.readouterr().err
            process.send_signal(stop)
            process.send_signal(signal.SIGCONT)
            errors = process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == (130 if stop == signal.SIGINT else -stop)
    assert "Traceback" not in errors
    assert len(workers) >= jobs - 1
    wait_for(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers))
    assert numbers(tmp_path) != undisturbed
    assert main(command) == 0
    assert "(0 of them begun)" not in capsys.readouterr().out
    assert numbers(tmp_path) == undisturbed


def test_a_cluster_that_loses_a_worker_stores_the_same_numbers(undisturbed, tmp_path, monkeypatch):
    distributed = pytest.importorskip("distributed")
    shrink(monkeypatch)
    monkeypatch.setattr(_runner, "_SLICE", 0)
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        victim, killed = cluster.workers[0].pid, []

        def kill():
            wait_for(lambda: len(list(tmp_path.glob("*/*.npz"))) == 2)
            os.kill(victim, signal.SIGKILL)
            killed.append(numbers(tmp_path))

        (killer := threading.Thread(target=kill)).start()
        assert main([*G3, "--out", str(tmp_path), "--scheduler", cluster.scheduler_address]) == 0
        killer.join()
    assert killed == [{}]  # it died before any run had finished
    assert numbers(tmp_path) == undisturbed


def test_a_diverged_run_is_stored_and_the_others_go_on(tmp_path, monkeypatch, capsys):
    bad, good = (replace(s, T=3) for s in _grids.grid("g3", "quick")[:2])
    monkeypatch.setattr(hs.experiments, "grid", lambda *_: [replace(bad, outer_decay=1e38), good])
    for _ in range(2):
        assert main([*G3, "--out", str(tmp_path)]) == 1
        assert "is not finite at outer step" in capsys.readouterr().err
    rows = hs.experiments.load(tmp_path)
    assert rows.groupby("K").diverged.all().tolist() == [True, False]
    assert rows.query("~diverged").step.max() == 3
    assert (tmp_path / "figures" / "g3.png").exists()


@pytest.fixture
def closed_port():
    """A loopback port of our own, on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("g9", "unknown figure 'g9'"),
        ("g2 --out {folder}/file/results", "cannot write to the folder"),
        ("g2 g1-ud --profile paper", "images_background_small1.zip"),
        ("g2 --scheduler tcp://127.0.0.1:{port}", "no Dask scheduler answers"),
        ("g2 --device abacus", "cannot use the device 'abacus'"),
        ("g2 --jobs 0", "jobs must be"),
        ("g2 --seeds -1", "seed must be"),
    ],
)
def test_refusals_take_one_line(arguments, message, tmp_path, monkeypatch, capsys, closed_port):
    monkeypatch.delenv("HOSTAB_DATA", raising=False)
    monkeypatch.setattr("hostab_nb.experiments._executors._PATIENCE", 0.5)
    (tmp_path / "file").touch()
    words = arguments.format(folder=tmp_path, port=closed_port).split()
    assert main(["run", "--out", str(tmp_path / "out"), *words]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert not list(tmp_path.glob("out/*/*"))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_cuda_gives_nearly_the_cpus_numbers(tmp_path, monkeypatch):
    shrink(monkeypatch)
    losses = []
    for device in ("cuda", "cpu"):
        assert main([*G3, "--out", str(tmp_path / device), "--device", device]) == 0
        losses.append(hs.experiments.load(tmp_path / device).val_loss.tolist())
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)


@pytest.fixture
def cluster():
    """One worker process of our own, which is restarted when it dies."""
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, scheduler_kwargs={"allowed_failures": 0}, **options
    ) as running:
        yield running


def test_a_run_records_the_versions_of_its_workers(cluster, tmp_path):
    with cluster.get_client() as client:
        client.run(exec, "import platform; platform.python_version = lambda: 'on the worker'")
    settings = replace(_grids.grid("g3", "quick")[0], T=1)
    hs.experiments.run([settings], tmp_path, scheduler=cluster.scheduler_address, quiet=True)
    about = json.loads((tmp_path / f"{settings.name}.json").read_text())
    assert about["versions"]["python"] == "on the worker" and not about["earlier_versions"]


def test_a_cluster_that_cannot_go_on_says_why(cluster, tmp_path, monkeypatch, capsys):
    command = ["--out", str(tmp_path), "--scheduler", cluster.scheduler_address]
    shrink(monkeypatch)
    with cluster.get_client() as client:
        client.run(exec, "import os; os.environ.pop('HOSTAB_DATA', None)")
        client.run(exec, f"import pooch; pooch.os_cache = lambda _: {str(tmp_path / 'none')!r}")
        [address] = client.nthreads()
    assert main(["run", "decay", "--profile", "paper", *command]) == 2
    assert f"the worker {address} cannot do these runs: Omniglot" in capsys.readouterr().err

    monkeypatch.setattr(_runner, "advance", lambda *args: os._exit(1))
    assert main([*G3, *command]) == 2
    assert "killed every worker" in capsys.readouterr().err

    def desert():
        wait_for(lambda: list(tmp_path.glob("later/*/*.json")))
        cluster.scale(0)

    cluster.scheduler.allowed_failures = 9
    monkeypatch.setattr(_runner, "advance", lambda *args: time.sleep(60))
    monkeypatch.setattr("hostab_nb.experiments._executors._DESERTED", 1)
    monkeypatch.setattr("hostab_nb.experiments._executors._PATIENCE", 120)
    (thread := threading.Thread(target=desert)).start()
    assert main([*G3, *command, "--out", str(tmp_path / "later")]) == 2
    thread.join()
    assert "no workers left" in capsys.readouterr().err


def test_a_worker_that_dies_in_the_first_check_is_replaced(cluster, tmp_path, monkeypatch):
    mark = tmp_path / "died"

    def die_once(*args):
        if not mark.exists():
            mark.touch()
            os._exit(1)

    cluster.scheduler.allowed_failures = 9
    monkeypatch.setattr(_runner, "_load_and_check_tasks", die_once)
    settings = replace(_grids.grid("g3", "quick")[0], T=1)
    rows = hs.experiments.run([settings], tmp_path, scheduler=cluster.scheduler_address, quiet=True)
    assert mark.exists() and rows.step.tolist() == [0, 1]


def test_a_paused_worker_is_named(cluster, tmp_path, monkeypatch, capsys):
    command = [*G3, "--out", str(tmp_path), "--scheduler", cluster.scheduler_address]

    def pause(*args):  # as if the worker held more than 80% of its memory
        from distributed import get_worker

        get_worker().memory_manager.memory_pause_fraction = 1e-9
        time.sleep(1)

    monkeypatch.setattr(_runner, "_load_and_check_tasks", pause)
    monkeypatch.setattr("hostab_nb.experiments._executors._DESERTED", 1)
    for _ in range(2):  # in the middle of a run, and then from the start
        assert main(command) == 2
        assert "paused all its workers, which are short of memory" in capsys.readouterr().err
        monkeypatch.setattr("hostab_nb.experiments._executors._PATIENCE", 3)


def test_a_dead_scheduler_is_named(tmp_path, monkeypatch, capsys):
    pytest.importorskip("distributed")
    file, dask = tmp_path / "scheduler.json", [sys.executable, "-m", "dask"]
    options = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard"]
    scheduler = subprocess.Popen([*dask, "scheduler", *options, "--port", "0"])
    worker = subprocess.Popen([*dask, "worker", *options, "--no-nanny", "--nthreads", "1"])
    try:
        wait_for(lambda: file.exists() and file.read_text().endswith("}"))
        address, victim = json.loads(file.read_text())["address"], scheduler.pid
        monkeypatch.setattr("hostab_nb.experiments._executors._PATIENCE", 120)
        monkeypatch.setattr(_runner, "advance", lambda *args: os.kill(victim, signal.SIGKILL))
        assert main([*G3, "--out", str(tmp_path / "out"), "--scheduler", address]) == 2
    finally:
        for process in (scheduler, worker):
            process.kill()
            process.wait()
    assert f"lost the connection to the Dask scheduler at {address}" in capsys.readouterr().err


def test_two_jobs_end_without_a_warning(tmp_path):
    line = [sys.executable, "-c", SMALL, *G3, "--out", str(tmp_path), "--jobs", "2"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert done.returncode == 0 and "Warning" not in done.stderr, done.stderr
