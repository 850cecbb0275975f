"""The operator's gateway, through which a team reads what agents know of its own pods.

    GET /live?node=NODE                                        `NodeState`
    GET /changes?node=NODE&pod=NS/NAME                         `Changes`
    GET /periods?pod=NS/NAME&since=T&until=T[&node=NODE][&search=true]    `Period` records

The API server's proxy does not say who is calling. So the caller shows a fresh token of its
namespace's default ServiceAccount, which takes the rights of `edit` there. The token is made for
the gateway's audience, so neither the API server nor anything else accepts it as a login.
"""

SERVICE = "https:dbsched-gateway:gateway"
"""As the API server's proxy names it."""
TOKEN_HEADER = "Dbsched-Token"
"""A query would be in the audit log, and the API server drops Authorization."""
AUDIENCE = "dbsched.io/gateway"
ACCOUNT = "default"
TOKEN_S = 600
"""The shortest life that the API server gives. An older token is refused, whatever its expiry."""

OTHER_NAMESPACES = "(other namespaces)"
"""Among a period's neighbours, all their pods as one."""
MOST_NODES_SEARCHED = 64
"""For the periods of a pod that has gone or moved."""
