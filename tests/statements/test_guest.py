"""The sensor on Linux 6.1 and cgroup v2, where there are no tracepoints for sockets."""

import pytest

from testbed import guest, tools

pytestmark = pytest.mark.full


def test_the_sensor_works_on_an_older_kernel():
    tools.apt("libbpf1")
    tools.postgres(18)
    suite = "tests/statements/test_real_sensor.py"
    done = guest.run_pytest(suite, "-k", "not 15 and not sockets", timeout_s=850)
    print(done.stdout)
    assert done.returncode == 0
