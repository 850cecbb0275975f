"""The suites that ran on this host's cgroups, on a real cgroup v2 kernel."""

import pytest

from bench.rig import guest

pytestmark = pytest.mark.full


def test_the_actuator_and_the_sensor_work_on_real_cgroup_v2():
    done = guest.run_pytest("tests/actuate", "tests/node", "-m", "slow", "-k", "real")
    assert done.returncode == 0, done.stdout
