"""The operator's credentials, which are read again when the API server refuses them."""

import logging
import os
import threading
import time
from collections.abc import Callable

import urllib3
import yaml
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.client.rest import RESTClientObject

from dbsched_operator.kube import tls

log = logging.getLogger(__name__)

CONNECTIONS = 16
RENEWAL_S = 1.0
"""The least time between two, since each may run a credential plugin."""
UNUSABLE = (config.ConfigException, OSError, yaml.YAMLError)


def from_environment() -> Configuration:
    """The pod's service account, or else the kubeconfig. Raises one of `UNUSABLE`."""
    configuration = Configuration()
    if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
        config.load_incluster_config(configuration)
    else:
        config.load_kube_config(client_configuration=configuration)
    return configuration


class Login:
    configuration: Configuration
    pool: urllib3.PoolManager

    def __init__(
        self, configuration: Configuration, reload: Callable[[], Configuration] | None
    ) -> None:
        self._reload, self._lock, self._renewed_s = reload, threading.Lock(), -RENEWAL_S
        self._use(configuration)

    def headers(self) -> dict[str, str]:
        """Ask each time, because a service account's token is rotated."""
        return {auth["key"]: auth["value"] for auth in self.configuration.auth_settings().values()}

    def renew(self) -> None:
        """The `kubernetes` client keeps a token until it is due, even one that has been revoked."""
        with self._lock:
            if not self._reload or time.monotonic() - self._renewed_s < RENEWAL_S:
                return
            self._renewed_s = time.monotonic()
            try:
                self._use(self._reload())
            except UNUSABLE as error:
                # The error's text may quote the file, which holds credentials.
                log.warning("cannot log in again", extra={"cause": type(error).__name__})

    def _use(self, configuration: Configuration) -> None:
        configuration.connection_pool_maxsize = CONNECTIONS
        pool = RESTClientObject(configuration).pool_manager
        tls.configure(pool, configuration)
        self.configuration, self.pool = configuration, pool
