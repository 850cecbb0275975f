"""A policy's `teams`: whose ScheduledDatabases it admits, and what they may claim."""

from typing import Annotated

from pydantic import Field

from dbsched_api.base import Spec
from dbsched_api.classes import CLASSES, DEFAULT_FLOOR, WorkClass
from dbsched_api.database import DatabaseSpec
from dbsched_api.scalars import Percent, percent_between
from dbsched_api.selector import Selector


class Teams(Spec):
    """Admits ScheduledDatabase resources, and bounds what they may claim."""

    namespace_selector: Selector
    """The namespaces that are admitted. {} admits all."""
    classes: Annotated[tuple[WorkClass, ...], Field(min_length=1, max_length=4)] | None = None
    """The classes that they and their rules may name. By default all."""
    max_floor: Annotated[Percent, percent_between(5, 25)] = Percent(f"{DEFAULT_FLOOR:.0%}")
    """The highest floor."""
    max_raise_limit: Annotated[Percent, percent_between(100, 1000)] | None = None
    """The highest ceiling of a raiseLimit. By default no limit may be raised."""

    def excess(self, claim: DatabaseSpec) -> str | None:
        """What of the claim is beyond these bounds."""
        allowed = self.classes or CLASSES
        for each in (claim.work_class, *(rule.work_class for rule in claim.rules)):
            if each not in allowed:
                return f"the class {each} is not among teams.classes ({', '.join(allowed)})"
        if claim.floor.fraction > self.max_floor.fraction:
            return f"the floor {claim.floor} is above teams.maxFloor ({self.max_floor})"
        raised, most = claim.raise_limit, self.max_raise_limit
        if raised and not (most and raised.ceiling.fraction <= most.fraction):
            return f"the ceiling {raised.ceiling} is above teams.maxRaiseLimit ({most or 'none'})"
        return None
