"""A real Prometheus on loopback."""

import contextlib
import json
import socket
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import requests

from testbed import tools
from testbed.cluster.kube import eventually, run
from testbed.janitor import Janitor


@contextlib.contextmanager
def prometheus(samples: str = "", jobs: Sequence[Mapping[str, Any]] = ()) -> Iterator[str]:
    """Yields its URL. It holds `samples`, in OpenMetrics text, and scrapes `jobs`."""
    with Janitor() as janitor:
        folder = janitor.folder("dbsched-prometheus-")
        data, config = folder / "data", folder / "config.yaml"
        config.write_text(json.dumps({"scrape_configs": jobs}))
        if samples:
            (folder / "samples").write_text(samples + "# EOF\n")
            backfill = ("tsdb", "create-blocks-from", "openmetrics", folder / "samples", data)
            run(tools.program("promtool"), *backfill)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            address = f"127.0.0.1:{probe.getsockname()[1]}"
        flags = (f"--config.file={config}", f"--storage.tsdb.path={data}")
        janitor.spawn(
            [tools.program("prometheus"), *flags, f"--web.listen-address={address}"], folder / "log"
        )

        def is_ready() -> bool:
            with contextlib.suppress(requests.ConnectionError):
                return requests.get(f"http://{address}/-/ready", timeout=30).ok
            return False

        eventually(is_ready, "Prometheus")
        yield f"http://{address}"
