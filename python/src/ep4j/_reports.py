"""What a group says about itself: its plan and its metrics."""

import itertools
from collections.abc import Mapping
from ctypes import byref
from dataclasses import dataclass

from ep4j import _native, _structs


@dataclass(frozen=True)
class Plan:
    """How data travels between the ranks. Printing a plan shows its reasons, its warnings and the capacity.

    Attributes:
        path: "full", "proxy" or "low-latency".
        islands: The sets of ranks that reach each other's memory.
        hosts: The number of hosts.
        network: What connects the islands, for people to read.
        summary: One line.
    """

    path: str
    islands: tuple[tuple[int, ...], ...]
    hosts: int
    network: str
    summary: str
    explanation: str

    def __str__(self) -> str:
        return self.explanation


@dataclass(frozen=True)
class Metric:
    """One reading. A cumulative metric is a total since the group opened, and any other metric is a gauge."""

    name: str
    tags: Mapping[str, str]
    value: float
    cumulative: bool
    description: str


def read_plan(group: int, ranks: int) -> Plan:
    plan = _structs.Plan()
    _native.check(_native.library().ep4j_get_plan(group, byref(plan)))
    islands: dict[int, list[int]] = {}
    for rank in range(ranks):
        islands.setdefault(plan.islands[rank], []).append(rank)
    return Plan(
        plan.path.decode(),
        tuple(map(tuple, islands.values())),
        plan.hosts,
        plan.network.decode(),
        plan.summary.decode(),
        plan.explanation.decode(),
    )


def read_metric(group: int, index: int) -> Metric:
    metric = _structs.Metric()
    _native.check(_native.library().ep4j_get_metric(group, index, byref(metric)))
    tags = dict(tag.decode().split("=", 1) for tag in itertools.takewhile(bool, metric.tags))
    return Metric(metric.name.decode(), tags, metric.value, bool(metric.cumulative), metric.description.decode())
