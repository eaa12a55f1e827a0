import os

import pytest
from ranks import Ranks


@pytest.fixture(scope="session")
def three_ranks():
    ranks = Ranks(3)
    yield ranks
    ranks.stop()


@pytest.fixture(scope="session")
def one_rank():
    ranks = Ranks(1)
    yield ranks
    ranks.stop()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"in CI only the GPU's tests may be skipped: {report.longrepr}"
    return report
