"""Registers operators under torch.ops.ep4j. They are not public, and their schemas may change."""

from collections.abc import Callable
from typing import Any

import torch

_library = torch.library.Library("ep4j", "DEF")


def define(
    schema: str,
    function: Callable[..., Any],
    fake: Callable[..., Any] = lambda *arguments: None,
    backward: Callable[..., Any] | None = None,
    save: Callable[..., None] | None = None,
) -> Any:
    """Returns the new operator. torch.library.custom_op would import the compiler, which takes seconds."""
    name = _library.define(schema)
    _library.impl(name, function, "CompositeExplicitAutograd")
    operator = getattr(torch.ops.ep4j, name).default
    torch.library.register_fake(operator, fake, lib=_library)
    if backward is not None:
        torch.library.register_autograd(operator, backward, setup_context=save, lib=_library)
    return operator
