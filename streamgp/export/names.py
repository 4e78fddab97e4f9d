"""What an exported model may be called."""

import re

DEFAULT_NAME = "model"
# C99 tells external names apart by their first 31 characters. CasADi reserves the three words.
_NAME = re.compile(r"(?!(null|jac|hess)$)(?=.{1,24}$)[A-Za-z](_?[A-Za-z0-9])*")


def is_name(name: str) -> bool:
    return isinstance(name, str) and _NAME.fullmatch(name) is not None


def check_name(name: str) -> None:
    if not is_name(name):
        raise ValueError(
            f"the name {name!r} must be a letter and then letters, digits and single underscores: "
            "at most 24 in all, and not null, jac or hess"
        )
