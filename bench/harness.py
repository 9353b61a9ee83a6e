"""What the benchmarks share: installing the peers, timing, and printing ratios.

The peers live in a conda-forge environment, `bench/.peers` unless ZINFLATE_PEERS names another.
"""

import importlib.util
import json
import os
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

HERE = Path(__file__).resolve().parent
PEERS = Path(os.environ.get("ZINFLATE_PEERS", HERE / ".peers"))


def install(*packages: str) -> Path:
    """The peers' environment, with these conda-forge packages in it."""
    missing = [name for name in packages if not any(PEERS.glob(f"conda-meta/{name}-[0-9]*.json"))]
    if missing:
        tool = shutil.which("micromamba") or sys.exit("Install micromamba: the peers come from conda-forge.")
        verb = "install" if PEERS.exists() else "create"
        subprocess.run([tool, verb, "-y", "-q", "-p", PEERS, "-c", "conda-forge", *missing], check=True)
    return PEERS


def install_python(package: str) -> None:
    if importlib.util.find_spec(package) is None:
        subprocess.run([sys.executable, "-m", "pip", "install", "-q", package], check=True)


def rscript() -> Path:
    return install("r-glmmtmb", "r-pscl", "r-jsonlite") / "bin" / "Rscript"


def timed(job, budget: float = 2.0, warm: bool = True):
    """The median wall time of repeats that fill `budget` seconds, and the job's result."""
    if warm:
        job()
    times: list[float] = []
    while sum(times) < budget and len(times) < 200:
        start = time.perf_counter()
        result = job()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def timed_in_r(call: str, data: pd.DataFrame, budget: float = 2.0, after: str = "result") -> tuple[float, list[float]]:
    """`timed` for an R expression on the data frame `d`, with the numbers that `after` makes of its `result`."""
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(Path(folder) / "data.csv", index=False)
        command = [rscript(), HERE / "peers" / "regression.R", Path(folder) / "data.csv", call, str(budget), after]
        found = json.loads(subprocess.run(command, check=True, capture_output=True, text=True).stdout)
    return found["seconds"][0], found["result"]


def stan(name: str, data: dict, chains: int = 4, iterations: int = 1000) -> tuple[float, list[pd.DataFrame]]:
    """Sample peers/NAME.stan: the CPU seconds, warm-up included, and each chain's draws."""
    prefix, source = install("cmdstan"), HERE / "peers" / f"{name}.stan"
    program = prefix / f"zinflate_{name}"
    if not program.exists() or program.stat().st_mtime < source.stat().st_mtime:
        shutil.copy(source, program.with_suffix(".stan"))
        make = [
            "make",
            "-s",
            "-C",
            prefix / "bin" / "cmdstan",
            "STANCFLAGS=--O1",
            "STAN_NO_RANGE_CHECKS=true",
            program,
        ]
        subprocess.run(["micromamba", "run", "-p", prefix, *make], check=True, stdout=subprocess.DEVNULL)
    with tempfile.TemporaryDirectory() as folder:
        given, output = Path(folder) / "data.json", Path(folder) / "draws.csv"
        given.write_text(json.dumps(data))
        start, draws = os.times(), []
        for chain in range(chains):
            options = f"sample num_warmup={iterations} num_samples={iterations} random seed={chain + 1}".split()
            subprocess.run(
                [program, *options, "data", f"file={given}", "output", f"file={output}"],
                check=True,
                capture_output=True,
            )
            draws.append(
                pd.read_csv(output, comment="#", usecols=lambda name: "__" not in name and "score" not in name)
            )
        return sum(os.times()[2:4]) - sum(start[2:4]), draws


def peak_gigabytes(code: str) -> float:
    """The peak memory of a new Python process that runs `code` in this folder."""
    report = "\nprint(next(line for line in open('/proc/self/status') if 'VmHWM' in line).split()[1])"
    done = subprocess.run(
        [sys.executable, "-c", code + report], check=True, stdout=subprocess.PIPE, text=True, cwd=HERE
    )
    return int(done.stdout.split()[-1]) * 1024 / 1e9


def machine() -> str:
    import jax

    return f"{os.cpu_count()} cores ({platform.machine()}), Python {platform.python_version()}, JAX {jax.__version__}"


def report(job: str, ours: float, peer: str, theirs: float, target: float) -> None:
    """One row: seconds for us and for the peer, and their ratio against the target."""
    ratio = theirs / ours
    verdict = "met" if ratio >= target else "MISSED"
    print(
        f"{job:58s} {ours:9.4f} s | {peer:12s} {theirs:9.3f} s | {ratio:7.2f}x | target {target:.3g}x {verdict}",
        flush=True,
    )
