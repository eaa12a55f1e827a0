"""A pytest hook that fails a test which CI should not have skipped."""

import os

import pytest


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and os.environ.get("CI") == "true" and not item.get_closest_marker("gpu"):
        report.outcome, report.longrepr = "failed", f"in CI only the GPU's tests may be skipped: {report.longrepr}"
    return report
