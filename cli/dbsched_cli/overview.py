"""What `dbsched status` reads. Each function gives another, which reads it afresh."""

from collections.abc import Callable
from typing import NamedTuple

from dbsched_api.kube.client import POLICIES, Json
from dbsched_api.policy import SchedulingPolicy
from dbsched_api.scheduled_database import ScheduledDatabase
from dbsched_cli import installation, teams
from dbsched_cli.cluster import Cluster, Refused
from dbsched_cli.errors import Failure
from dbsched_cli.teams import Listing, Summary
from dbsched_cli.terminal import say


class Overview(NamedTuple):
    policies: list[SchedulingPolicy]
    stops: dict[str, str]
    teams: Summary | None

    def as_json(self) -> Json:
        found = {"policies": list(map(_dump, self.policies)), "stops": self.stops}
        if not self.teams:
            return found
        examples = [each._asdict() for each in self.teams.examples]
        return found | {"teams": self.teams._asdict() | {"examples": examples}}


class TeamOverview(NamedTuple):
    namespace: str
    found: Listing

    def as_json(self) -> Json:
        return {
            "scheduledDatabases": list(map(_dump, self.found.databases)),
            "unreadable": [each._asdict() for each in self.found.unreadable],
        }


def of_cluster(cluster: Cluster, home: str | None, name: str | None) -> Callable[[], Overview]:
    list(installation.raw_resources(cluster, POLICIES))
    installed = may_see_teams = True
    try:
        home = installation.find_home(cluster, home)
        installation.stops(cluster, home)
    except installation.NotInstalled:
        home, installed = None, False
    except Failure as failure:
        home = None
        say(f"warning: cannot tell whether a stop is set: {failure}", err=True)

    def gather() -> Overview:
        nonlocal may_see_teams
        stops = installation.stops(cluster, home) if home else {}
        found = [installation.one_policy(cluster, name)] if name else installation.policies(cluster)
        if not installed:
            return Overview(list(map(installation.left_behind, found)), stops, None)
        try:
            listing = teams.admitted_by(cluster, found) if may_see_teams else None
        except Refused as error:
            if error.status != 403:
                raise
            listing, may_see_teams = None, False
            say(f"warning: cannot show the teams: {error}", err=True)
        if listing and name:
            listing = Listing([each for each in listing.databases if each.status.policy == name])
        return Overview(found, stops, listing and teams.summarise(listing))

    return gather


def of_team(cluster: Cluster, namespace: str, name: str | None) -> Callable[[], TeamOverview]:
    def gather() -> TeamOverview:
        one = Listing([teams.one(cluster, namespace, name)]) if name else None
        return TeamOverview(namespace, one or teams.read(cluster, namespace))

    return gather


def _dump(resource: SchedulingPolicy | ScheduledDatabase) -> Json:
    left_out: Json = {"status": {"analysis": {"ledger"}, "records": True}}
    return resource.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=left_out)
