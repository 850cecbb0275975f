"""Milvus: searches against index building, by component and thread name."""

import re

from dbsched_agent.engines.engine import Engine
from dbsched_agent.engines.report import Label, ProblemError
from dbsched_agent.engines.view import View
from dbsched_agent.linux.threads import Thread
from dbsched_api.classes import WorkClass
from dbsched_api.database import Connection, Database, Histogram
from dbsched_control.snapshot import DemotionLimit

METRICS_PORT = 9091

_SEARCH = Label(WorkClass.VECTOR, DemotionLimit.READER)
_BUILD = Label(WorkClass.BACKGROUND, DemotionLimit.READER)
# Loading segments is how a node comes back into service.
_LOAD = Label(WorkClass.BACKGROUND, DemotionLimit.FIXED)
_POOLS = {
    ("knowhere_search", "knowhere_fetch", "milvus_search", "cgo_sq"): _SEARCH,
    ("knowhere_build",): _BUILD,
    ("milvus_load", "cgo_load"): _LOAD,
}
_COMPONENTS = {
    "proxy": WorkClass.VECTOR,
    "querynode": WorkClass.VECTOR,
    "indexnode": WorkClass.BACKGROUND,
    "datanode": WorkClass.BACKGROUND,
}
_HISTOGRAMS: dict[str, tuple[str, dict[str, str]]] = {
    "standalone": ("milvus_proxy_sq_latency", {}),
    "proxy": ("milvus_proxy_sq_latency", {}),
    # The other scope times the same requests again, with other nodes' work in them.
    "querynode": ("milvus_querynode_sq_req_latency", {"scope": "FromLeader"}),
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
        if thread.name == self._identity(thread).process_name:
            # Any goroutine may run on a thread of Go's own, the one that renews etcd's lease too.
            work_class = by_rule.work_class if by_rule else _COMPONENTS.get(component)
            return Label(work_class, DemotionLimit.FIXED) if work_class else None
        name = thread.name.lower()  # Versions differ: Knowhere_Build0 became knowhere_build0.
        pools = (label for names, label in _POOLS.items() if name.startswith(names))
        return by_rule or next(pools, None)


class MilvusEngine(Engine[MilvusView]):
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
