"""`dbsched operator`."""

from pathlib import Path
from typing import Annotated

import typer


def operator(
    namespace: Annotated[
        str, typer.Option(help="dbsched's own namespace: for agents, Secrets and models.")
    ],
    agent_template: Annotated[
        Path | None,
        typer.Option(exists=True, dir_okay=False, help="YAML with the agents' image and so on."),
    ] = None,
    deployment: Annotated[
        str | None, typer.Option(help="The operator's Deployment, which is to own the agents.")
    ] = None,
    prometheus: Annotated[
        str | None, typer.Option(metavar="URL", help="Where to run a rollout's PromQL checks.")
    ] = None,
    shadow_only: Annotated[
        bool, typer.Option("--shadow-only", help="Run agents that have no power to write.")
    ] = False,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="HOST:PORT", help="Serve /healthz and /metrics. :PORT is every address."
        ),
    ] = None,
    gateway: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="Serve teams' explain and top, over TLS."),
    ] = None,
) -> None:
    """Run the operator, in the cluster or outside it with KUBECONFIG. Run only one."""
    from dbsched_agent import logs
    from dbsched_api.kube import login
    from dbsched_api.kube.client import Client
    from dbsched_api.yaml_file import read_mapping
    from dbsched_operator import handlers
    from dbsched_operator.settings import AgentTemplate, Settings

    try:
        fields = read_mapping(agent_template) if agent_template else {}
        template = AgentTemplate.model_validate(fields)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint="--agent-template") from error
    addresses = _address(listen, "--listen"), _address(gateway, "--gateway")

    logs.configure()
    try:
        client = Client(login.from_environment, "dbsched-operator")
    except login.LoginError as error:
        typer.echo(f"dbsched operator: cannot log in to a cluster: {error}", err=True)
        raise typer.Exit(1) from None
    settings = Settings(namespace, template, deployment, prometheus, shadow_only)
    handlers.run(settings, client, *addresses)


def _address(text: str | None, option: str) -> tuple[str | None, int] | None:
    if not text:
        return None
    host, _, port = text.rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise typer.BadParameter(f"{text!r} is not HOST:PORT", param_hint=option)
    return host.strip("[]") or None, int(port)
