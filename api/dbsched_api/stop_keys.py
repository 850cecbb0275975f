"""The off switch that `dbsched stop` sets: a ConfigMap in dbsched's namespace that agents watch.

It is outside the policy, so that GitOps does not undo it, and it needs no operator. Each key is one
off switch and its value is the reason, so that two people's merge patches never lose each other's.
"""

CONFIG_MAP = "dbsched-stop"
FLEET = "fleet"


def key(database: str | None) -> str:
    """The key that stops the database entries of this name, or the whole fleet.

    A key can hold no slash, and a name no dot.
    """
    return FLEET if database is None else f"database.{database.replace('/', '.')}"
