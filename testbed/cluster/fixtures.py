"""The pytest plugin that gives tests a control plane, and lets a user name a cluster."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from testbed.cluster.control_plane import ControlPlane, control_plane


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--cluster-kubeconfig",
        type=Path,
        help="run tests/cluster on this file's current context, and not on a cluster of their own. "
        "Its nodes need the image built from this checkout, as dbsched:VERSION",
    )


@pytest.fixture(scope="session", name="control_plane")
def _control_plane() -> Iterator[ControlPlane]:
    """One API server for the whole run, with no controllers. Delete what you create."""
    with control_plane() as plane:
        yield plane
