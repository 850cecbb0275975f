from dbsched_agent.registry import ManagedPod
from dbsched_api.database import Database
from tests.agent.harness import entry


def managed(info, work_class="oltp", **fields):
    return ManagedPod(info, Database.model_validate(entry("db", work_class, **fields)))
