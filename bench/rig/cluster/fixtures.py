"""The pytest plugin that gives tests a control plane or a whole cluster."""

from collections.abc import Iterator

import pytest

from bench.rig.cluster.control_plane import ControlPlane, control_plane


@pytest.fixture(scope="session", name="control_plane")
def _control_plane() -> Iterator[ControlPlane]:
    """One API server for the whole run, with no controllers. Delete what you create."""
    with control_plane() as plane:
        yield plane
