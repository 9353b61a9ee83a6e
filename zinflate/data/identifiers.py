"""What a column's name says that it identifies: people, or the places that they belong to."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd

_PERSON = re.compile(
    r"(u?sub(j|ject)?|person|patient|pat|pt|participant|ppt|respondent|client|individual|child|student|pupil|who)"
    r"s?(id|no|nr|num|number|code|key)?|(p|u|uu|s|study|record|case|user)?id(no|nr|num|number|code)?"
)
_PLACE = re.compile(
    r"site|cent(er|re)|clinic|hospital|ward|practice|facility|school|class|village|communit|count(y|ry)|city|region"
    r"|district|state|cluster|household|family|therapist|counsell?or|provider|doctor|physician|trial|cohort|batch"
)


def _letters(name: object) -> str:
    return re.sub(r"[^a-z]", "", str(name).casefold())


def names_people(name: object) -> bool:
    return bool(_PERSON.fullmatch(_letters(name)))


def names_places(name: object) -> bool:
    return bool(_PLACE.search(_letters(name)))


def person_codes(frame: pd.DataFrame, kept: Collection[object]) -> dict[str, np.ndarray]:
    """Serial numbers for the columns that seem to name people and are not `kept`; -1 where one is empty.

    A study needs them to tell whose rows are whose, and they give nobody's identifier away.
    """
    found = {
        name: frame.iloc[:, place]
        for place, name in enumerate(frame.columns.tolist())
        if name not in kept and names_people(name)
    }
    return {
        str(name): pd.factorize(column.astype(str).where(column.notna()) if column.dtype == object else column)[0]
        for name, column in found.items()
    }
