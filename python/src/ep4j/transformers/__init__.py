"""Spreads the experts of a Hugging Face Transformers model over the ranks. docs/transformers.md is the manual."""

try:
    import transformers.integrations.moe  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"ep4j.transformers needs Transformers 5.17 or later, which the extra ep4j[transformers] installs: {error}",
        name=error.name,
    ) from error

from ep4j.transformers._gradients import clip_grad_norm_, expert_parameters
from ep4j.transformers._loading import from_pretrained
from ep4j.transformers._parallelize import join, parallelize

__all__ = ["clip_grad_norm_", "expert_parameters", "from_pretrained", "join", "parallelize"]
