"""`dbsched agent`."""

import os
import socket
from pathlib import Path
from typing import Annotated

import typer

from dbsched_api.labels import AGENT_PORT

STATE_DIR = Path("/var/lib/dbsched")
_FILES, _CLUSTER = "With no API server", "In a cluster"


def agent(
    policy: Annotated[
        Path | None,
        typer.Option(
            help="A SchedulingPolicy; read again when it changes.", rich_help_panel=_FILES
        ),
    ] = None,
    pods: Annotated[
        Path | None,
        typer.Option(
            help="The output of kubectl get pods -o json; read again when it changes.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    secrets: Annotated[
        Path | None,
        typer.Option(
            help="A folder that holds each Secret, and a model's ConfigMap, as NAME/KEY.",
            rich_help_panel=_FILES,
        ),
    ] = None,
    state_dir: Annotated[
        Path, typer.Option(help="Where the journal is kept. It is created if need be.")
    ] = STATE_DIR,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT",
            help="Where to serve health, metrics and live state.",
            show_default=f":{AGENT_PORT} in a cluster, else 127.0.0.1:{AGENT_PORT}",
        ),
    ] = None,
    private_port: Annotated[
        int | None,
        typer.Option(
            min=0,
            max=65535,
            help="Also serve what names users and statements, on this port of 127.0.0.1.",
        ),
    ] = None,
    cgroup_root: Annotated[
        Path, typer.Option(help="Pod cgroups are found at any depth below it.")
    ] = Path("/sys/fs/cgroup"),
    shadow_only: Annotated[
        bool, typer.Option("--shadow-only", help="Change nothing, whatever the policy says.")
    ] = False,
    supervised: Annotated[
        bool,
        typer.Option("--supervised", help="Start no supervisor: dbsched supervise runs apart."),
    ] = False,
    hang_seconds: Annotated[
        int, typer.Option(min=3, help="Restart and restore after this long without a tick.")
    ] = 15,
    node: Annotated[
        str | None,
        typer.Option(envvar="NODE_NAME", help="This node's name.", rich_help_panel=_CLUSTER),
    ] = None,
    namespace: Annotated[
        str | None,
        typer.Option(envvar="POD_NAMESPACE", help="dbsched's namespace.", rich_help_panel=_CLUSTER),
    ] = None,
    service_account_dir: Annotated[
        Path, typer.Option(help="Holds token and ca.crt.", rich_help_panel=_CLUSTER)
    ] = Path("/var/run/secrets/kubernetes.io/serviceaccount"),
) -> None:
    """Run the node agent. In a cluster the operator does this for you.

    With --policy and --pods it needs no API server, and ignores nodeSelector and rollout.
    On SIGTERM it undoes every change. If it is killed, its supervisor does.
    """
    from dbsched_agent import main
    from dbsched_agent.options import CannotStart, Cluster, Files, Options

    source: Files | Cluster
    if policy and pods:
        source = Files(policy, pods, secrets)
    elif policy or pods or secrets:
        raise typer.BadParameter("with no API server, give both --policy and --pods")
    elif not os.environ.get("KUBERNETES_SERVICE_HOST"):
        raise typer.BadParameter("this is not a pod in a cluster, so give --policy and --pods")
    elif not (node and namespace):
        raise typer.BadParameter("in a cluster, give --node and --namespace")
    else:
        source = Cluster(namespace, service_account_dir)
    host, port = _address(listen or f"{'127.0.0.1' if policy else ''}:{AGENT_PORT}")
    options = Options(
        source=source,
        node=node or socket.gethostname(),
        state_dir=state_dir,
        host=host,
        port=port,
        private_port=private_port,
        cgroup_root=cgroup_root,
        shadow_only=shadow_only,
        supervised=supervised,
        hang_s=hang_seconds,
    )
    try:
        main.run(options)
    except CannotStart as error:
        typer.echo(error, err=True)
        raise typer.Exit(1) from None


def _address(text: str) -> tuple[str | None, int]:
    host, colon, port = text.rpartition(":")
    if not (colon and port.isdecimal() and int(port) < 1 << 16):
        raise typer.BadParameter(f"{text!r} is not HOST:PORT", param_hint="--listen")
    return host.strip("[]") or None, int(port)
