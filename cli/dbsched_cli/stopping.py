"""Sets and clears the off switch. Objects stay raw JSON here, so that it works across releases."""

import getpass
from datetime import UTC, datetime

from dbsched_api import labels, stop_keys
from dbsched_api.database import OTHER_PODS, team_of
from dbsched_api.kube.client import POLICIES, SCHEDULES, databases_in
from dbsched_cli import installation
from dbsched_cli.cluster import Cluster, Refused, segment
from dbsched_cli.errors import Failure, unknown
from dbsched_cli.installation import config_maps_path

FOR_TEAMS = (
    "\nA team switches its own database off with mode: Disabled in its ScheduledDatabase, or with"
    f"\nkubectl annotate pod NAME {labels.OFF}=true"
)


def subject(key: str) -> str:
    return "the whole fleet" if key == stop_keys.FLEET else f"database {_database(key)}"


def clear_command(key: str) -> str:
    return f"dbsched stop --clear {_database(key)}".strip()


def _database(key: str) -> str:
    return key.partition(".")[2].replace(".", "/")


def check_database(cluster: Cluster, database: str) -> None:
    """A misspelt name would stop nothing, and look as if it had."""
    team = team_of(database)
    path = databases_in(segment(team)) if team else POLICIES
    try:
        found = list(installation.raw_resources(cluster, path))
    except Refused:
        return  # The right to set the off switch is all that stopping needs.
    if team:
        names = {f"{team}/{each['metadata']['name']}" for each in found}
    else:
        names = {entry["name"] for policy in found for entry in policy["spec"].get("databases", ())}
        names |= {OTHER_PODS for policy in found if OTHER_PODS in policy["spec"]}
    if database not in names:
        raise Failure(
            f"{unknown('database', database, names)}\nWith no name, everything is stopped."
        )


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user often has no name.
        return "an unnamed user"


def set_stop(cluster: Cluster, home: str, key: str, reason: str | None) -> None:
    note = f"set by {_user()} at {datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    data = {key: f"{reason} ({note})" if reason else note}
    path = config_maps_path(home)
    metadata = {"name": stop_keys.CONFIG_MAP, "labels": {labels.APP_NAME: "dbsched"}}
    if cluster.get(f"{path}/{stop_keys.CONFIG_MAP}") is None:
        try:
            cluster.create(path, {"metadata": metadata, "data": data})
            return
        except Refused as error:
            if error.status != 409:  # Someone else has just made it.
                raise
    cluster.patch(f"{path}/{stop_keys.CONFIG_MAP}", {"data": data})


def clear_stop(cluster: Cluster, home: str, key: str) -> None:
    cluster.patch(f"{config_maps_path(home)}/{stop_keys.CONFIG_MAP}", {"data": {key: None}})


def confirmations(cluster: Cluster, key: str, *, held: bool) -> dict[str, bool]:
    """By governed node, whether its agent has reported the off switch in this state."""
    return {
        schedule["metadata"]["name"]: "status" in schedule
        and (key in schedule["status"].get("latches", ())) == held
        for schedule in installation.raw_resources(cluster, SCHEDULES)
    }
