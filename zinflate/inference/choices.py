"""The arguments that choose how uncertainty is measured, which every engine spells alike."""

from zinflate.errors import InputError, check_choice

ERRORS = ("jackknife", "sandwich", "model")
PENALTIES = ("auto", "weak", "none")


def check_errors(errors: str, cluster: object) -> None:
    check_choice("errors", errors, ERRORS)
    if not isinstance(cluster, str | None):
        raise InputError("cluster must be the name of a column.")
