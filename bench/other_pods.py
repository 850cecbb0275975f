"""One entry and `otherPods` on a real cluster, beside busy pods in namespaces that come later.

`python -m bench.other_pods` needs root. The kernel alone is the same install under `dbsched stop`.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import yaml

from bench import trials
from bench.shop import SLO_S
from dbsched_api import stop_keys
from dbsched_api.labels import API_VERSION
from testbed import tools
from testbed.cgroups import Cgroup, RealTime
from testbed.cluster.kube import eventually, run
from testbed.cluster.local import LocalCluster, local_cluster
from testbed.cluster.neighbours import Neighbour
from testbed.cluster.release import NAMESPACE, Release
from testbed.harness import CPUS
from testbed.load import TRANSACTION, read_log

MANIFEST = Path(__file__).parents[1] / "docs/quickstart/shop.yaml"
NEIGHBOURS = (
    Neighbour("ci", 0.3, probed=True),
    Neighbour("ml", 0.3),
    Neighbour("etl", 0.3),
    Neighbour("web", 0.1, guaranteed=True),
    Neighbour("scratch", 0.0),
)
RATE_PER_S = 800
SCALE = 10
WARM_UP_S = 8

POLICY = f"""
apiVersion: {API_VERSION}
kind: SchedulingPolicy
metadata: {{name: shop}}
spec:
  mode: Enforce
  databases:
    - name: orders
      namespace: shop
      podSelector: {{matchLabels: {{app: orders}}}}
      engine: postgresql
      class: oltp
      connection: {{secretName: orders-monitor}}
      slo: {{oltp: {{p99: {1000 * SLO_S:g}ms}}}}
  otherPods: {{class: background}}
  rollout: {{steps: []}}
"""


class Site:
    """The quick start's database, without its clients and its batch job."""

    def __init__(self, cluster: LocalCluster, folder: Path) -> None:
        self._kube, self._node, self._folder = cluster, cluster.nodes["node1"], folder
        self._cgroup = Cgroup.own().child(self._node.cgroup_name)
        parts = yaml.safe_load_all(MANIFEST.read_text())
        cluster.apply(*(each for each in parts if each["kind"] != "Deployment"))
        Release(cluster).install()
        cluster.kubectl("label", "ns", NAMESPACE, "pod-security.kubernetes.io/enforce=privileged")
        login = "--from-literal=username=dbsched", "--from-literal=password=quickstart"
        cluster.kubectl("create", "secret", "generic", "orders-monitor", "-n", NAMESPACE, *login)
        cluster.apply(yaml.safe_load(POLICY))
        cluster.kubectl("wait", "--for=condition=Ready", "pod/orders-0", "-nshop", "--timeout=5m")
        self._database = cluster.get("pod", "orders-0", "shop")
        run(*self._pgbench("--initialize", f"--scale={SCALE}"))
        (folder / "transaction.sql").write_text(TRANSACTION)
        eventually(lambda: self._phase() == "Healthy", "the policy to be in force")

    def add_neighbours(self) -> None:
        for each in NEIGHBOURS:
            each.start(self._kube)
        self._pods = {each.namespace: each.pod(self._kube) for each in NEIGHBOURS}
        self._pods["orders"] = self._database
        # The control plane stands for other machines, and should not be mistaken for the load.
        self._cgroup.set_request(20)

    def play(
        self, arm: str, seed: int, seconds: int, rate_per_s: int = RATE_PER_S
    ) -> trials.Figures:
        stops = {"kernel": {stop_keys.FLEET: "a benchmark"}, "dbsched": {}}[arm]
        place = {"name": stop_keys.CONFIG_MAP, "namespace": NAMESPACE}
        self._kube.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": place, "data": stops}
        )
        failed_probes, total_s = self._failed_probes(), WARM_UP_S + seconds + 1
        options = ["--no-vacuum", "--client=16", f"--rate={rate_per_s}", f"--time={total_s}"]
        options += [f"--file={self._folder}/transaction.sql", f"--scale={SCALE}"]
        log = f"--random-seed={seed}", "--log", f"--log-prefix={self._folder}/log"
        command = *RealTime.PREFIX, *self._pgbench(*options, *log)
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as client, trials.real_time():
            time.sleep(WARM_UP_S)
            start, before_s = time.time(), self._usage_s()
            time.sleep(seconds)
            end, after_s = time.time(), self._usage_s()
        if client.returncode:
            raise RuntimeError("pgbench failed")
        [file] = self._folder.glob("log.*")
        operations = read_log(file, start, end, rate_per_s, time.time())
        file.unlink()
        return {
            "late, %": 100 * operations.share_over(SLO_S),
            "p50, ms": 1000 * operations.percentile_s(50),
            "p99, ms": 1000 * operations.percentile_s(99),
            "failed probes": self._failed_probes() - failed_probes,
        } | {f"{name}, CPUs": (after_s[name] - s) / (end - start) for name, s in before_s.items()}

    def _phase(self) -> str | None:
        phase: str | None = (
            self._kube.get("schedulingpolicy", "shop").get("status", {}).get("phase")
        )
        return phase

    def _pgbench(self, *options: str) -> list[str | Path]:
        url = f"postgresql://app:quickstart@{self._database['status']['podIP']}/shop"
        return [*self._node.enter, tools.postgres(18) / "pgbench", *options, url]

    def _usage_s(self) -> dict[str, float]:
        pods, used_s = self._cgroup.child("kubepods"), {}
        for name, pod in self._pods.items():
            qos = pod["status"]["qosClass"].lower()
            parent = pods if qos == "guaranteed" else pods.child(qos)
            used_s[name] = parent.child(f"pod{pod['metadata']['uid']}").usage_s()
        return used_s

    def _failed_probes(self) -> int:
        events = (e for n in NEIGHBOURS if n.probed for e in n.events(self._kube, "Unhealthy"))
        return sum(each.get("count", 1) for each in events)


@contextmanager
def site() -> Iterator[Site]:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CPUS])
    with local_cluster() as cluster, tempfile.TemporaryDirectory() as folder:
        yield Site(cluster, Path(folder))


def play(arms: Sequence[str], rounds: int, seconds: int) -> dict[str, list[trials.Figures]]:
    figures: dict[str, list[trials.Figures]] = {arm: [] for arm in arms}
    with site() as shop:
        shop.add_neighbours()
        for number in range(rounds):
            for arm in arms[:: (-1) ** number]:
                figures[arm].append(shop.play(arm, number + 1, seconds))
    return figures


if __name__ == "__main__":
    about = f"{RATE_PER_S} transactions a second beside {len(NEIGHBOURS)} busy pods"
    trials.run("other-pods", {"later": trials.Trial(about, play, seconds=15)}, "kernel,dbsched")
