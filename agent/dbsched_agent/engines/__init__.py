"""What the agent knows about databases. An `Engine` observes a pod; a `View` classes its work."""

from importlib import import_module

from dbsched_agent.engines.engine import Engine, Target
from dbsched_agent.engines.report import Counts, Instance, Labels
from dbsched_agent.engines.view import View

__all__ = ["Counts", "Engine", "Instance", "Labels", "Target", "View", "open_engine"]

# A node pays for a database's driver only if it runs that database.
_ENGINES = {
    "postgresql": ("postgresql.engine", "PostgresEngine"),
    "mysql": ("mysql.engine", "MysqlEngine"),
    "clickhouse": ("clickhouse.engine", "ClickHouseEngine"),
    "milvus": ("milvus", "MilvusEngine"),
    "generic": ("generic", "GenericEngine"),
}


def open_engine(target: Target) -> Engine[View]:
    """Begin to observe a pod, in the running event loop. Returns at once."""
    module, name = _ENGINES[target.entry.engine]
    engine: Engine[View] = getattr(import_module(f"{__name__}.{module}"), name)(target)
    return engine
