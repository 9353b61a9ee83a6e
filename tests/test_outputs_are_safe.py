"""No output replaces an input, opens a file to more people, or costs the other outputs when it fails."""

import errno
import os
import stat
import sys
from pathlib import Path

import pandas as pd
import pytest

import zinflate as zi
from zinflate import atomic, resources, runtime
from zinflate.cli.main import main
from zinflate.sampling.checkpoint import checkpointing

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and links")
TOTALS = ["alcohol ~ arm + age + offset(log(days))", "--zero", "inflated"]
TABLE = pd.DataFrame({"term": ["a"], "estimate": [1.0]})


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = os.umask(0o022)
    yield
    os.umask(before)


@pytest.fixture
def command(monkeypatch, capsys):
    """Run the command line in this process, for its exit status and standard error."""

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["zinflate", *words])
        monkeypatch.setattr("gc.freeze", lambda: None)
        monkeypatch.setattr(os, "environ", dict(os.environ))
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, capsys.readouterr().err

    return run


def mode(name):
    return stat.S_IMODE(os.stat(name).st_mode)


def locked(monkeypatch, name):
    """As Windows treats a file that is open in Excel."""
    replace = Path.replace

    def refuse(scratch, target):
        if target.name == name:
            raise PermissionError(errno.EACCES, "Access is denied")
        return replace(scratch, target)

    monkeypatch.setattr(Path, "replace", refuse)


@posix
@pytest.mark.parametrize(
    "words",
    [
        ["fit", "book.xlsx#week #1", "y ~ x", "--save", "book.xlsx"],
        ["fit", "in.csv", "y ~ x", "--export", "sub/../in.csv"],
        ["fit", "link.csv", "y ~ x", "--report", "in.csv"],
        ["fit", "in.csv", "y ~ x", "--method", "bayes", "--checkpoint", "hard.csv"],
        ["fit", "in.csv", "y ~ x", "--save", "new", "--report", "./new"],
        ["compare", "in.csv", "y ~ x", "--export", "link.csv"],
        ["hmm", "in.csv", "y ~ 1", "--subject", "x", "--time", "x", "-o", "link.csv"],
        ["bagel", "in.csv", "--subject", "x", "--time", "x", "--items", "y", "--drugs", "x", "--clusters", "in.csv"],
        ["predict", "example:totals", "in.csv", "-o", "link.csv"],
        ["tlfb", "example:calendar", "--subjects", "book.xlsx#week #1", "--report", "book.xlsx"],
        ["tlfb", "example:calendar", "--subjects", "in.csv", "-o", "in.csv"],
        ["study", "plan.toml", "--save", "in.csv"],
        ["study", "plan.toml", "--report", "plan.toml"],
        ["study", "plan.toml", "--save", "plan-results"],
    ],
)
def test_no_command_overwrites_an_input(command, words):
    Path("sub").mkdir()
    pd.DataFrame({"x": [1, 2], "y": [0, 3]}).to_excel("book.xlsx", sheet_name="week #1", index=False)
    Path("in.csv").write_text("x,y\n1,0\n2,3\n")
    Path("link.csv").symlink_to("in.csv")
    Path("hard.csv").hardlink_to("in.csv")
    Path("plan.toml").write_text('[truth.pilot]\nfit = "in.csv"\n')
    before = {path: path.read_bytes() for path in Path().glob("*.*")}
    status, message = command(*words)
    assert status == 2 and "would overwrite" in message
    assert {path: path.read_bytes() for path in Path().glob("*.*")} == before


def test_python_replaces_a_file_that_it_read_only_by_a_newer_version(totals_fit):
    zi.read("example:totals").to_csv("data.csv", index=False)
    before, data = Path("data.csv").read_bytes(), zi.read("data.csv")
    for write in (totals_fit.save, totals_fit.export, totals_fit.report, lambda path: zi.export(TABLE, path)):
        with pytest.raises(zi.InputError, match="overwrite an input"):
            write(Path("data.csv").absolute())
    with pytest.raises(zi.InputError, match="overwrite an input"):
        zi.tlfb("example:calendar", subjects="data.csv", report="data.csv")
    assert Path("data.csv").read_bytes() == before
    zi.export(data.assign(more=1), "data.csv")
    assert "more" in zi.read("data.csv")
    zi.export(TABLE, "data.csv")
    for _ in range(2):
        totals_fit.export("table.csv")
        zi.read("table.csv")


@posix
@pytest.mark.parametrize("bits", [0o600, 0o640, 0o664])
def test_a_rewritten_file_keeps_its_permissions_and_links(bits, totals_fit):
    Path("real.csv").touch()
    Path("real.csv").chmod(bits)
    Path("link.csv").symlink_to("real.csv")
    for write in (lambda path: zi.export(zi.read("example:totals"), path), totals_fit.export, totals_fit.save):
        write("link.csv")
        assert Path("link.csv").is_symlink() and mode("real.csv") == bits and os.path.getsize("real.csv")
    assert sorted(os.listdir()) == ["link.csv", "real.csv"]


@posix
def test_new_files_are_private_if_they_hold_participants(command, totals_fit):
    totals_fit.save("fit.zip")
    totals_fit.export("estimates.csv")
    zi.export(zi.read("example:totals").set_index("id"), "people.csv")
    assert command("predict", "example:totals", "fit.zip", "-o", "predicted.csv")[0] == 0
    assert {name: mode(name) for name in os.listdir()} == {
        "fit.zip": 0o644, "estimates.csv": 0o644, "people.csv": 0o600, "predicted.csv": 0o600,
    }  # fmt: skip
    assert zi.read("people.csv").equals(zi.read("example:totals"))
    with atomic.replacing("fit.zip", private=True) as scratch:
        assert mode(scratch) == 0o600 and scratch.parent == Path.cwd().resolve()
    assert mode("fit.zip") == 0o600


@posix
def test_a_checkpoint_or_a_fit_with_its_data_is_private_and_once_loaded_is_an_input(totals_fit):
    totals_fit.save("fit.csv", include_data=True)
    with checkpointing("run", [1]) as (_, keep):
        keep([2])
    assert (mode("fit.csv"), mode("run")) == (0o600, 0o600)
    loaded = zi.load("fit.csv")
    for write in (loaded.export, loaded.report):
        with pytest.raises(zi.InputError, match="overwrite an input"):
            write("fit.csv")
    loaded.save("fit.csv")
    assert mode("fit.csv") == 0o600


def test_a_checkpoint_that_cannot_be_written_warns_once_and_stops_nothing(monkeypatch, caplog):
    locked(monkeypatch, "run")
    with checkpointing("run", [1]) as (_, keep):
        keep([2])
        keep([3])
    assert caplog.text.count("Cannot write 'run'") == 1 and not os.listdir()


@posix
def test_only_an_ordinary_file_is_replaced():
    os.mkfifo("pipe.csv")
    with pytest.raises(zi.InputError, match="not an ordinary file"):
        zi.export(TABLE, "pipe.csv")


def test_a_failed_write_is_one_message_and_the_other_files_are_written(command, monkeypatch, totals_fit):
    Path("fit.zip").write_text("old")
    locked(monkeypatch, "fit.zip")
    status, message = command("fit", "example:totals", *TOTALS, "--save", "fit.zip", "--export", "table.csv")
    assert status == 2 and message.count("Cannot write 'fit.zip'") == 1 and "close it" in message
    assert Path("fit.zip").read_text() == "old" and sorted(os.listdir()) == ["fit.zip", "table.csv"]


def test_a_calendars_table_outlives_its_plot(command, monkeypatch):
    Path("days.csv").write_text("id,day,drinks\n1,0,0\n1,1,2\n")
    locked(monkeypatch, "plot.svg")
    monkeypatch.setattr("zinflate.calendars.api.log.handlers", [])
    status, message = command("tlfb", "days.csv", "--plot", "plot.svg", "-o", "weeks.csv")
    assert status == 2 and "plot.svg" in message and zi.read("weeks.csv").use_days.tolist() == [1]


def test_a_cache_folder_that_cannot_be_made_stops_nothing(monkeypatch, caplog):
    Path("file").touch()
    monkeypatch.setattr(runtime, "cache_folder", lambda: Path("file/cache"))
    zi.use_compile_cache()
    assert "not kept" in caplog.text


def test_running_out_of_memory_is_a_message():
    import jax.numpy as jnp
    import numpy as np

    for allocate in (np.ones, lambda size: jnp.ones(size).block_until_ready()):
        with pytest.raises(zi.InputError, match="ran out of memory"):
            runtime.float64(allocate)(2**55)


def test_what_cannot_fit_in_the_jobs_memory_is_refused_before_it_is_tried(monkeypatch):
    calendar = pd.DataFrame({"id": 1, "day": range(200), "drinks": 0})
    calendar.to_parquet("days.parquet")
    calendar.to_csv("days.csv.gz")
    monkeypatch.setattr(runtime, "memory_bytes", lambda: 1000)
    for source in (calendar, "days.parquet", "days.csv.gz"):
        with pytest.raises(zi.InputError, match="GB of memory"):
            zi.tlfb(source)


@pytest.mark.parametrize(
    ("membership", "files", "environment", "cores", "memory"),
    [
        ("0::/job/step", {"job/cpu.max": "150000 100000", "job/step/memory.max": "4096"}, {}, 2, 4096),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, {"SLURM_MEM_PER_NODE": "3"}, 64, 3 * 2**20),
        (
            "4:memory:/docker/a\n2:cpu,cpuacct:/docker/a",
            {
                "memory/memory.limit_in_bytes": "8192",
                "cpu,cpuacct/cpu.cfs_quota_us": "300000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
            },
            {},
            3,
            8192,
        ),
        ("", {}, {"SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_CPU": "5"}, 4, 20 * 2**20),
    ],
)
def test_limits_are_those_of_the_container_or_job(monkeypatch, membership, files, environment, cores, memory):
    for name, text in (files | {"membership": membership}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text + "\n" * bool(text))
    monkeypatch.setattr(resources, "_CGROUPS", Path())
    monkeypatch.setattr(resources, "_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(resources, "_cgroup_limits", resources._cgroup_limits.__wrapped__)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "environ", environment)
    assert (resources.core_count(), resources.memory_bytes()) == (cores, memory)
