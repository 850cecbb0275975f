"""The suites that ran on this host's cgroups, on a real cgroup v2 kernel."""

import pytest

from testbed import guest

pytestmark = pytest.mark.full

# The guest is emulated, so it is spared every import that these tests can do without.
LEAN = ("--disable-plugin-autoload", "-o", "addopts=--import-mode=importlib", "-W", "ignore")


def test_the_actuator_and_the_sensor_work_on_real_cgroup_v2():
    suites = ("tests/actuators", "tests/sensors/test_real_sensing.py")
    done = guest.run_pytest(*LEAN, *suites, "-m", "slow", "-k", "real", timeout_s=850)
    print(done.stdout)
    assert done.returncode == 0
