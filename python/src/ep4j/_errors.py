"""The exceptions."""

from collections.abc import Mapping


class EpError(RuntimeError):
    """The base of ep4j's errors. The message names the rank, the cause and the fix, and may change between releases.

    Attributes:
        code: What went wrong, such as "OVER_CAPACITY". Codes stay the same in later releases.
        details: The error's numbers by name, such as "rank" and "rows".
    """

    code: str = "OTHER"
    details: Mapping[str, int] = {}


class BadConfigError(EpError, ValueError):
    """A spec, option or config value is invalid on any cluster."""

    code = "BAD_CONFIG"


class SetupError(EpError):
    """The group cannot open on this cluster."""

    code = "SETUP_FAILED"


class BadCallError(EpError, ValueError):
    """Some rank passed a bad argument. The call is rejected on every rank, and the group stays usable."""

    code = "BAD_ARGUMENT"


class GroupFailedError(EpError):
    """The group has ended. Shrink it or close it.

    Attributes:
        kind: What happened, such as "DIED" or "STALLED". It is empty if the cause is local to this rank.
        culprits: The ranks that caused the fault.
    """

    code = "GROUP_FAILED"
    kind: str = ""
    culprits: tuple[int, ...] = ()


class StateError(EpError):
    """A call came out of order, after close(), or in a forked process. Nothing was sent."""

    code = "ILLEGAL_STATE"
