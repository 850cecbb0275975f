"""Milvus: searches against index building, by component and thread name."""

import re

from dbsched_agent.engines.engine import Engine, Target
from dbsched_agent.engines.report import Label, ProblemError
from dbsched_agent.engines.view import View
from dbsched_agent.linux.threads import Thread
from dbsched_api.classes import WorkClass
from dbsched_api.database import Connection, Database, Histogram
from dbsched_control.snapshot import DemotionLimit

METRICS_PORT = 9091
POOL_NICES = (10, 19)
"""Each thread of Knowhere's pools takes one as it starts: 19 up to Milvus 2.3, and 10 since."""

_SEARCH = Label(WorkClass.VECTOR, DemotionLimit.READER)
_BUILD = Label(WorkClass.BACKGROUND, DemotionLimit.READER)
# Loading segments is how a node comes back into service.
_LOAD = Label(WorkClass.BACKGROUND, DemotionLimit.FIXED)
_POOLS = {
    ("knowhere_search", "knowhere_fetch", "cgo_sq"): _SEARCH,
    ("milvus_future", "milvus_cpu", "milvus_search", "milvus_prefetch", "srch_fan"): _SEARCH,
    ("knowhere_build",): _BUILD,
    ("milvus_load", "milvus_async_lo", "cgo_load", "cgo_warmup"): _LOAD,
    ("high_segc_pool", "low_segc_pool"): _LOAD,
}
_COMPONENTS = {
    "proxy": WorkClass.VECTOR,
    "querynode": WorkClass.VECTOR,
    "streamingnode": WorkClass.VECTOR,
    "indexnode": WorkClass.BACKGROUND,
    "datanode": WorkClass.BACKGROUND,
}
_HISTOGRAMS: dict[str, tuple[str, dict[str, str]]] = {
    "standalone": ("milvus_proxy_sq_latency", {}),
    "proxy": ("milvus_proxy_sq_latency", {}),
    # The other scope times the same requests again, with other nodes' work in them.
    "querynode": ("milvus_querynode_sq_req_latency", {"scope": "FromLeader"}),
    # It leads every search of its shards, and has a part of its own only while a segment grows.
    "streamingnode": ("milvus_querynode_sq_req_latency", {"scope": "OnLeader"}),
}


def _component(thread: Thread) -> str | None:
    match = re.match(r"(?:\S*/)?milvus run (\w+)", thread.title)
    return match[1] if match else None


class MilvusView(View):
    def read_own_histogram(self, component: str, port: int) -> None:
        if component in _HISTOGRAMS and WorkClass.VECTOR not in self._sources:
            metric, labels = _HISTOGRAMS[component]
            fields = {"metric": metric, "labels": labels, "port": port, "unit": "milliseconds"}
            self._read_histogram(Histogram.model_validate({"class": "vector", **fields}))

    def _label(self, thread: Thread) -> Label | None:
        by_rule, component = super()._label(thread), _component(thread)
        if component is None:
            return by_rule
        name = thread.name.lower()  # Versions differ: Knowhere_Build0 became knowhere_build0.
        by_pool = next((label for names, label in _POOLS.items() if name.startswith(names)), None)
        if by_pool is _BUILD and _COMPONENTS.get(component) is WorkClass.VECTOR:
            by_pool = _LOAD  # Here it indexes what is being loaded or written, for searches to use.
        label = by_rule or by_pool
        if thread.name == self._identity(thread).process_name or name.startswith("cgo_"):
            # Any of Go's threads may renew etcd's lease, and its collector waits for them all.
            work_class = label.work_class if label else _COMPONENTS.get(component)
            return Label(work_class, DemotionLimit.FIXED) if work_class else None
        return label


class MilvusEngine(Engine[MilvusView]):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self.threads.own_nices.update(POOL_NICES)

    def _new_view(self, entry: Database) -> MilvusView:
        self._keep_polling("component", self._find_component)
        return MilvusView(self, entry)

    async def _find_component(self) -> None:
        processes = (thread for thread in self.threads.by_tid.values() if thread.tid == thread.pid)
        if not (component := next(filter(None, map(_component, processes)), None)):
            raise ProblemError(
                "NotThisServer",
                "No process of the pod was started as `milvus run`. Unless it is starting, keep it "
                "out of podSelector, or set engine to generic.",
            )
        port = (self.target.entry.connection or Connection()).port or METRICS_PORT
        for view in self.views:
            view.read_own_histogram(component, port)
            self._scrape_for(view)
