"""The errors for the parts of DeepEP that ep4j does not have."""

from collections.abc import Callable
from typing import NoReturn


def refuse(name: str, feature: str) -> NoReturn:
    raise NotImplementedError(f"{name}: ep4j's deep_ep does not support {feature}")


def refuse_if_set(feature: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None and not (isinstance(value, int) and value == 0):
            refuse(name, feature)


class UnsupportedMethod:
    """A method of DeepEP's that raises NotImplementedError, however it is called."""

    def __init__(self, feature: str) -> None:
        self._feature = feature

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type) -> Callable[..., NoReturn]:
        return lambda *arguments, **keywords: refuse(self._name, self._feature)
