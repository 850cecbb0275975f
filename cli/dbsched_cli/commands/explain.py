"""`dbsched explain`."""

from typing import Annotated

import typer

from dbsched_cli.options import Context, Format, HomeOnly, Kubeconfig, Output


def explain(
    pod: Annotated[str, typer.Argument(metavar="POD", help="A pod's name, or NAMESPACE/NAME.")],
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="The pod's; by default all, or a team's own."),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="WHEN",
            help="Explain its incidents since then: so long ago, such as 30m, or a time in UTC, "
            "such as 2026-05-04T13:30.",
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Likewise. By default now.")
    ] = None,
    output: Output = Format.TEXT,
    home: HomeOnly = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Say why a pod is slow, what was changed in it, when and why, and what it would have had.

    With --since, name the cause of each time that it was slow, with the evidence and the cure.

    Exits with 1, saying why, if dbsched does not manage the pod.
    """
    if since:
        return _explain_past(pod, namespace, since, until, output, home, context, kubeconfig)
    if until:
        raise typer.BadParameter("needs --since", param_hint="--until")

    from dbsched_api.database import team_of
    from dbsched_cli import installation, viewpoint, workloads
    from dbsched_cli.cluster import connect
    from dbsched_cli.errors import Failure
    from dbsched_cli.explanation import as_its_policy_has_it, why_slow
    from dbsched_cli.owners import Owners
    from dbsched_cli.terminal import show, show_json
    from dbsched_cli.views.pod import render

    with connect(context, kubeconfig) as cluster:
        found = workloads.one_pod(cluster, pod, namespace)
        name, owners = workloads.full_name(found), Owners(cluster, found)
        if why := owners.why_unmanaged():
            raise Failure(f"dbsched leaves {name} to the kernel: {why}")
        home = installation.find_home(cluster, home)
        host = found["spec"]["nodeName"]
        agents = viewpoint.of_pod(cluster, home, found["metadata"]["namespace"], host)
        node = agents.named_state(host)
        problems = [problem for problem in node.problems if problem.pod in (None, name)]
        state = next((each for each in node.pods if each.pod == name), None)
        if name in node.spared:
            raise Failure(f"dbsched leaves {name} to the kernel, because of {node.spared[name]}")
        if name in node.within_requests:
            raise Failure(
                f"dbsched leaves {name} to the kernel: it is under otherPods, which acts only on "
                "the busiest pods that use more CPU than they request"
            )
        if state is None:
            causes = filter(None, (owners.why_absent(), *(each.message for each in problems)))
            why = "; ".join(causes) or "it may have just started"
            raise Failure(f"the agent on {node.node} does not manage {name}: {why}")
        state = as_its_policy_has_it(state, owners.of(state.database, node.policy))
        changes = agents.changes(host, name)
    if output is Format.TEXT:
        return show(render(state, node, changes))
    return show_json(
        {
            "node": node.node,
            "revision": None if team_of(state.database) else node.revision,
            "diagnosis": list(why_slow(state, node)),
            "pod": state.model_dump(mode="json"),
            "changes": [change.model_dump(mode="json") for change in changes],
            "problems": [problem.model_dump(mode="json") for problem in problems],
        }
    )


def _explain_past(
    pod: str,
    namespace: str | None,
    since: str,
    until: str | None,
    output: Format,
    home: HomeOnly,
    context: Context,
    kubeconfig: Kubeconfig,
) -> None:
    import time
    from dataclasses import asdict

    from dbsched_cli.cluster import connect
    from dbsched_cli.incidents import find_incidents
    from dbsched_cli.past import periods_of
    from dbsched_cli.terminal import show, show_json
    from dbsched_cli.units import parse_span_s
    from dbsched_cli.views.incidents import render

    since_s, until_s = parse_span_s(since, until, time.time())
    with connect(context, kubeconfig) as cluster:
        name, periods = periods_of(cluster, home, pod, namespace, since_s, until_s)
    found = find_incidents(periods)
    if output is Format.TEXT:
        return show(render(name, since_s, until_s, periods, found))
    return show_json({"pod": name, "incidents": list(map(asdict, found))})
