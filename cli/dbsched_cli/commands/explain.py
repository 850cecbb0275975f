"""`dbsched explain`."""

from typing import Annotated

import typer

from dbsched_cli.options import Context, Format, HomeOnly, Kubeconfig, Output


def explain(
    pod: Annotated[str, typer.Argument(metavar="POD", help="A pod's name, or NAMESPACE/NAME.")],
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="The pod's; by default all are searched."),
    ] = None,
    output: Output = Format.TEXT,
    home: HomeOnly = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Say why a pod is slow, what was changed in it, when and why, and what it would have had.

    Exits with 1, saying why, if dbsched does not manage the pod.
    """
    from dbsched_cli import installation, workloads
    from dbsched_cli.agents import Agents
    from dbsched_cli.cluster import connect
    from dbsched_cli.errors import Failure
    from dbsched_cli.explanation import why_slow, why_unmanaged
    from dbsched_cli.terminal import show, show_json
    from dbsched_cli.views.pod import render

    with connect(context, kubeconfig) as cluster:
        found = workloads.one_pod(cluster, pod, namespace)
        name, policies = workloads.full_name(found), installation.policies(cluster)
        if why := why_unmanaged(found, workloads.node_of(cluster, found), policies):
            raise Failure(f"dbsched leaves {name} to the kernel: {why}")
        agents = Agents(cluster, installation.find_home(cluster, home))
        node = agents.state(found["spec"]["nodeName"])
        problems = [problem for problem in node.problems if problem.pod in (None, name)]
        state = next((each for each in node.pods if each.pod == name), None)
        if name in node.spared:
            raise Failure(f"dbsched leaves {name} to the kernel, because of {node.spared[name]}")
        if state is None:
            why = "; ".join(problem.message for problem in problems) or "it may have just started"
            raise Failure(f"the agent on {node.node} does not manage {name}: {why}")
        changes = agents.changes(found["spec"]["nodeName"], name)
    if output is Format.TEXT:
        return show(render(state, node, changes))
    return show_json(
        {
            "node": node.node,
            "revision": node.revision,
            "diagnosis": list(why_slow(state, node)),
            "pod": state.model_dump(mode="json"),
            "changes": [change.model_dump(mode="json") for change in changes],
            "problems": [problem.model_dump(mode="json") for problem in problems],
        }
    )
