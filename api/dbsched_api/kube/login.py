"""Loads credentials with the `kubernetes` package. Each function raises `LoginError`."""

import os
import ssl
from collections.abc import Mapping
from pathlib import Path

import yaml
from kubernetes import config
from kubernetes.client import Configuration
from kubernetes.config.incluster_config import SERVICE_TOKEN_FILENAME, InClusterConfigLoader

from dbsched_api.kube.answers import without_strict_x509


class LoginError(Exception):
    """Its text never quotes a credential."""


def from_environment() -> Configuration:
    """The pod's service account, or else the kubeconfig."""
    if "KUBERNETES_SERVICE_HOST" in os.environ and "KUBECONFIG" not in os.environ:
        return from_service_account(Path(SERVICE_TOKEN_FILENAME).parent)
    return from_kubeconfig()


def from_service_account(folder: Path, environ: Mapping[str, str] = os.environ) -> Configuration:
    """The token is read again each minute, since the kubelet rotates it."""
    login = Configuration(proxy="")
    loader = InClusterConfigLoader(str(folder / "token"), str(folder / "ca.crt"), environ=environ)
    try:
        loader.load_and_set(login)
    except (config.ConfigException, OSError) as error:
        raise LoginError(f"cannot use the service account in {folder}: {error}") from None
    return login


def from_kubeconfig(files: str | None = None, context: str | None = None) -> Configuration:
    login, what = Configuration(), f"cannot use the kubeconfig {files or ''}".strip()
    try:
        config.load_kube_config(files, context, login)
    except (config.ConfigException, OSError) as error:
        raise LoginError(f"{what}: {error}") from None
    except (yaml.YAMLError, ValueError, TypeError, AttributeError, RecursionError):
        raise LoginError(f"{what}: it is damaged") from None  # These may quote the file.
    return login


def tls_context(login: Configuration) -> ssl.SSLContext:
    try:
        context = without_strict_x509(ssl.create_default_context(cafile=login.ssl_ca_cert))
        if login.cert_file:
            context.load_cert_chain(login.cert_file, login.key_file)
    except OSError as error:
        raise LoginError(f"cannot use the cluster's or the user's certificate: {error}") from None
    if not login.verify_ssl:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context
