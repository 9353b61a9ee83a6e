"""A folder of finished batches, which belongs to one study and one version of zinflate."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from zinflate import __version__, storage
from zinflate.atomic import WriteError, replacing
from zinflate.errors import InputError
from zinflate.studies.result import UNRECORDED
from zinflate.studies.scenarios import Batch, Scenario

log = logging.getLogger(__name__)

_MARK = "study.sha256"
# What a model's description has gained since the versions that left no number, at values that those implied.
_LATER_SETTINGS = re.compile(r", errors='(jackknife|model)', cluster=None(, penalty='(auto|none)')?(?=\))")


def _mark(folder: str | os.PathLike[str]) -> tuple[str, str] | None:
    """The digest of the settings that a folder was made for, and the version that made it."""
    try:
        digest, _, version = (Path(folder).expanduser() / _MARK).read_text("ascii", "replace").strip().partition("\n")
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        raise InputError(f"Cannot read the checkpoint '{folder}': {error.strerror}.") from None
    return digest, version.removeprefix("zinflate ") or UNRECORDED


def written_by(folder: str | os.PathLike[str]) -> str | None:
    mark = _mark(folder)
    return mark and mark[1]


class Store:
    """Another `version`'s folder is only read, and only if it is complete."""

    def __init__(self, folder: str | os.PathLike[str], scenarios: Sequence[Scenario], replicates: int):
        self.folder, self.size = Path(folder).expanduser(), len(scenarios) * replicates
        self._warned = False
        digest, self.version = _mark(folder) or self._create(_identity(scenarios, replicates, __version__))
        if digest != _identity(scenarios, replicates, self.version):
            if self.version != __version__:
                raise self._foreign("cannot tell that its settings were these")
            raise InputError(
                f"'{self.folder}' holds results of a study with other settings. Restore the settings, or give "
                "another checkpoint folder."
            )
        # Two studies that start at once can both find the folder empty. Each reads only the batches that it named.
        self.ending = ".zip" if self.version == UNRECORDED else f"-{_digest([digest, self.version])[:12]}.zip"

    def _create(self, digest: str) -> tuple[str, str]:
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"The checkpoint '{self.folder}' must be a folder.")
        try:
            self.folder.mkdir(0o700, exist_ok=True)
        except OSError as error:
            raise WriteError(f"Cannot make the folder '{self.folder}': {error.strerror}.") from None
        with replacing(self.folder / _MARK, private=True) as scratch:
            scratch.write_text(f"{digest}\nzinflate {__version__}\n")
        return digest, __version__

    def _foreign(self, reason: str) -> InputError:
        return InputError(
            f"'{self.folder}' was written by zinflate {self.version}, and zinflate {__version__} {reason}. "
            "It is unchanged. Give another checkpoint folder, or run the study with the version that began it."
        )

    def batches(self) -> list[Batch]:
        """Each replicate once, although two runs may have cut the same replicates into other batches."""
        found, seen = [], set[tuple[int, int]]()
        for path in sorted(self.folder.glob(f"batch-*{self.ending}")):
            fits, readings = (table.loc[[pair not in seen for pair in _pairs(table)]] for table in storage.load(path))
            seen.update(_pairs(fits))
            found.append((fits, readings))
        if self.version != __version__:
            if len(seen) < self.size:
                raise self._foreign(f"cannot add its own answers to the {len(seen):,} of {self.size:,} that are there")
            log.warning("'%s' holds results of zinflate %s, which are not computed again.", self.folder, self.version)
        return found

    def keep(self, batch: Batch) -> None:
        first = batch[0].iloc[0]
        try:
            storage.save(batch, self.folder / f"batch-{first.scenario}-{first.replicate}{self.ending}")
        except WriteError as error:
            if not self._warned:
                log.warning("%s The study goes on, but may not be resumable from here.", error)
            self._warned = True


def _pairs(table: pd.DataFrame) -> list[tuple[int, int]]:
    return list(zip(table.scenario, table.replicate, strict=True))


def _digest(described: Any) -> str:
    return hashlib.sha256(json.dumps(described, default=str).encode()).hexdigest()


def _rows_digest(rows: pd.DataFrame) -> str:
    return hashlib.sha256(pd.util.hash_pandas_object(rows).to_numpy()).hexdigest()


def _identity(scenarios: Sequence[Scenario], replicates: int, version: str) -> str:
    """A digest of everything that decides the results, as `version` wrote it."""
    described = []
    for scenario in scenarios:
        source = scenario.source
        (model, values), pilot, people = source.truth.identity(), source.truth.pilot, source.people
        settings: list[Any] = [[model, values], vars(scenario.design), pilot and _rows_digest(pilot.rows)]
        if version == UNRECORDED:
            settings[0] = [_LATER_SETTINGS.sub("", model), values]
        else:
            settings += [source.dependence, people and [people.name, _rows_digest(people.rows)]]
        described.append([_digest(settings), scenario.candidates, scenario.effect, scenario.seed, replicates])
    return _digest(described)
