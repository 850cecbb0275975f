"""The makers' standalone Milvus in a container of the rig, gone when the block ends.

    with Milvus("2.3.5", pod.main) as db:
        db.create("products", rows=20_000)
        db.build("products", wait=True)
        db.load("products")
        db.search("products")

It listens on every address, on fixed ports and with no login, so it has a network namespace of its
own. `port`, on the caller's loopback, leads to the one that serves metrics and the REST API.
"""

import json
import lzma
import re
import shutil
import urllib.request
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any, Self

import numpy as np

from testbed import tools
from testbed.agent import DIRECT
from testbed.cgroups import Container
from testbed.cluster.kube import eventually
from testbed.cluster.network import Namespace
from testbed.janitor import Janitor

VERSIONS = ("2.3.5", "2.2.16")
"""The last two that PyPI has with the whole server."""
DIMENSIONS = 64
FINISHED = 3
"""The state of a built index."""

_HTTP_PORT = 9091
_INT64, _FLOAT_VECTOR = 5, 101
_FLUSHED = 4
_ROWS_AN_INSERT = 5000
_OWN_RUN = ("unshare", "--mount", "sh", "-c", 'mount -t tmpfs run /run && exec "$@"', "sh")
"""It locks a pid file there."""


class Milvus:
    """The server is pid 1 of a PID namespace. `relay_prefix` can make the way in real-time.

    `settings` override those of milvus.yaml, by their dotted names.
    """

    def __init__(
        self,
        version: str,
        container: Container,
        relay_prefix: Sequence[str] = (),
        settings: Mapping[str, object] | None = None,
    ) -> None:
        tools.require_root("a network namespace")
        tools.apt("iproute2")
        self.container, self._settings = container, settings or {}
        self._package = tools.pypi(f"milvus=={version}", _unpack) / "milvus" / "data"
        self._draw = np.random.default_rng(0)
        with ExitStack() as undo:
            self._janitor = undo.enter_context(Janitor())
            self.folder = self._janitor.folder("dbsched-milvus-", "/dev/shm")
            self.log = self.folder / "server.log"
            self._network = Namespace(self._janitor, self.log)
            self.port = self._network.relay("127.0.0.1", _HTTP_PORT, self.log, relay_prefix)
            self._configure()
            self.start()
            self._undo = undo.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._undo.close()

    def start(self) -> None:
        """With no data: it would otherwise wait a minute for its last run's leases to end."""
        shutil.rmtree(self.folder / "data", ignore_errors=True)
        settings = {
            "DEPLOY_MODE": "STANDALONE",
            "LD_LIBRARY_PATH": self._package / "bin",
            **{name.replace(".", "_").upper(): value for name, value in self._settings.items()},
        }
        server = ["env", *(f"{key}={value}" for key, value in settings.items())]
        server += [str(self._package / "bin" / "milvus"), "run", "standalone"]
        command = [*self._network.enter, *_OWN_RUN, *self.container.command(server, own_pids=True)]
        self.process = self._janitor.spawn(command, self.log, cwd=self.folder)

        def ready() -> bool:
            if self.process.poll() is not None:
                raise RuntimeError(f"Milvus did not start:\n{self.log.read_text()[-2000:]}")
            with suppress(OSError, RuntimeError):
                return self.call("GET", "collections") is not None
            return False

        eventually(ready, "Milvus to answer")

    def search_beside_a_build(self, name: str, effort: int = 30_000) -> None:
        """Have a small collection ready for searches, and a long build under way."""
        self.create(name, 2000)
        self.build(name, wait=True)
        self.create("archive", 30_000)
        self.load(name)
        self.build("archive", 64, effort)

    def call(self, method: str, path: str, **body: Any) -> Any:
        url = f"http://127.0.0.1:{self.port}/api/v1/{path}"
        request = urllib.request.Request(url, json.dumps(body).encode(), method=method)
        request.add_header("Content-Type", "application/json")
        with DIRECT.open(request, timeout=120) as response:
            return checked(json.load(response))

    def create(self, name: str, rows: int) -> None:
        """A collection of random vectors, in one sealed segment."""
        size = _pairs(dim=DIMENSIONS)
        fields = [
            {"name": "id", "data_type": _INT64, "is_primary_key": True, "autoID": True},
            {"name": "vector", "data_type": _FLOAT_VECTOR, "type_params": size},
        ]
        schema = {"name": name, "autoID": True, "fields": fields}
        self.call("POST", "collection", collection_name=name, schema=schema, shards_num=1)
        for done in range(0, rows, _ROWS_AN_INSERT):
            vectors = self._vectors(min(_ROWS_AN_INSERT, rows - done))
            column = {"field_name": "vector", "type": _FLOAT_VECTOR, "field": vectors}
            self.call(
                "POST",
                "entities",
                collection_name=name,
                fields_data=[column],
                num_rows=len(vectors),
            )
        self.call("POST", "persist", collection_names=[name])

        def flushed() -> bool:
            segments = self.call("GET", "persist/segment-info", collectionName=name).get("infos")
            return bool(segments) and all(each["state"] == _FLUSHED for each in segments)

        eventually(flushed, "Milvus to flush")

    def build(self, name: str, links: int = 8, effort: int = 16, wait: bool = False) -> None:
        index = hnsw(links, effort)
        self.call("POST", "index", collection_name=name, field_name="vector", extra_params=index)
        if wait:
            eventually(lambda: self.built(name), "the index")

    def built(self, name: str) -> bool:
        answer = self.call("GET", "index/state", collection_name=name, field_name="vector")
        return bool(answer.get("state") == FINISHED)

    def load(self, name: str) -> None:
        self.call("POST", "collection/load", collection_name=name)

        def loaded() -> bool:
            answer = self.call("GET", "collections", collection_names=[name], type=1)
            return bool(answer.get("inMemory_percentages") == [100])

        eventually(loaded, "the collection to load")

    def search(self, name: str) -> None:
        self.call("POST", "search", **self.question(name))

    def question(self, name: str, vectors: int = 1, breadth: int = 64) -> dict[str, Any]:
        """The body of a search. It does not wait for earlier writes to show."""
        how = {"metric_type": "L2", "params": json.dumps({"ef": breadth}), "round_decimal": -1}
        return {
            "collection_name": name,
            "vectors": self._vectors(vectors),
            "dsl_type": 1,
            "guarantee_timestamp": 1,
            "search_params": _pairs(anns_field="vector", topk=10, **how),
        }

    def _vectors(self, number: int) -> Any:
        return self._draw.integers(100, size=(number, DIMENSIONS)).tolist()

    def _configure(self) -> None:
        """Fill in the package's template, whose gaps read {{ name(type): default }}."""
        spare_ports = count(40000)

        def value(gap: re.Match[str]) -> str:
            name, default = gap["name"], gap["default"]
            if name.endswith("_log_level"):
                return "warn"
            if name.endswith("_port"):
                return default or str(next(spare_ports))
            return default or str(self.folder / ("data" if name.endswith("_dir") else "") / name)

        gaps = r"\{\{ (?P<name>\w+)(\(\w+\))?(: ?(?P<default>\S+))? }}"
        template = (self._package / "config.yaml.template").read_text()
        (self.folder / "configs").mkdir()
        (self.folder / "configs" / "milvus.yaml").write_text(re.sub(gaps, value, template))
        (self.folder / "configs" / "glog.conf").write_text("--logtostderr=true\n")


def checked(answer: Any) -> Any:
    """The REST API reports a failure in the body, either whole or as its status."""
    if answer.get("status", answer).get("error_code"):
        raise RuntimeError(f"Milvus answered {answer}")
    return answer


def hnsw(links: int, effort: int) -> list[dict[str, str]]:
    """The parameters of an HNSW index, from its M and efConstruction."""
    shape = json.dumps({"M": links, "efConstruction": effort})
    return _pairs(index_type="HNSW", metric_type="L2", params=shape)


def _pairs(**fields: object) -> list[dict[str, str]]:
    return [{"key": key, "value": str(value)} for key, value in fields.items()]


def _unpack(folder: Path) -> None:
    for packed in folder.glob("milvus/data/bin/*.lzma"):
        packed.with_suffix("").write_bytes(lzma.decompress(packed.read_bytes()))
        packed.with_suffix("").chmod(0o755)
        packed.unlink()
