"""Every command on a packaged example: python bench/commands.py

The first run starts with an empty cache of compiled programs, and the repeat with what the first left there.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import harness

COMMANDS = [
    "--help",
    "tlfb example:calendar --subjects example:calendar_subjects -o weekly.csv",
    "fit example:weekly 'use_days ~ post + age + (1 | id)' --trials days --zero hurdle --save fit --include-data",
    "predict example:weekly fit",
    "fit example:totals 'alcohol ~ arm + age' --zero inflated --method bayes --report fit.html",
    "compare example:totals 'alcohol ~ arm + age' --trials days",
    "hmm example:states 'count ~ 1' --subject subject --time week --family poisson --change-point 13",
    "bagel example:symptoms --subject id --time years --items sleep,appetite,mood --drugs tdf,abc,ftc,efv,dtg",
    "study study.toml",
]
STUDY = 'replicates = 100\n[truth]\nfit = "fit"\n'

if __name__ == "__main__":
    print(harness.machine())
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "study.toml").write_text(STUDY)
        for number, command in enumerate(COMMANDS):
            environment, seconds = os.environ | {"XDG_CACHE_HOME": f"{folder}/cache{number}"}, []
            for run in ("first", "repeat"):
                afresh = ["--checkpoint", run] * command.startswith("study")
                arguments = [sys.executable, "-m", "zinflate", *shlex.split(command), *afresh]
                job = partial(subprocess.run, arguments, check=True, capture_output=True, cwd=folder, env=environment)
                seconds.append(harness.timed(job, 1e-9, warm=False)[0])
            print(f"{command[:60]:60s} first {seconds[0]:6.2f} s, repeat {seconds[1]:6.2f} s", flush=True)
