"""`dbsched stop`."""

from typing import Annotated

import typer

from dbsched_cli.options import Context, Home, Kubeconfig, Timeout


def stop(
    database: Annotated[
        str | None,
        typer.Argument(
            metavar="DATABASE",
            help="An entry of a policy, or a ScheduledDatabase as NAMESPACE/NAME; by default the "
            "whole fleet.",
        ),
    ] = None,
    reason: Annotated[str | None, typer.Option(help="Shown in status while it lasts.")] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Lift this stop again.")] = False,
    timeout: Timeout = "15s",
    home: Home = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Undo every change, on all nodes or for one database, until this is cleared.

    The off switch is outside the policy, so GitOps leaves it alone, and it needs no operator. Exits
    with 1 if an agent does not confirm in time; the off switch then stays as you asked.
    """
    from dbsched_api import stop_keys
    from dbsched_cli import installation, stopping
    from dbsched_cli.cluster import Refused, connect
    from dbsched_cli.errors import Failure, listed
    from dbsched_cli.terminal import say
    from dbsched_cli.units import parse_duration_s

    timeout_s = parse_duration_s(timeout, "--timeout")
    key = stop_keys.key(database)
    with connect(context, kubeconfig) as cluster:
        home = installation.find_home(cluster, home)
        if clear:
            held = installation.stops(cluster, home)
            others = "".join(
                f"\nStill stopped: {stopping.subject(other)}. Run: {stopping.clear_command(other)}"
                for other in sorted(held.keys() - {key})
            )
            if key not in held and others:
                raise Failure(f"no stop is set for {stopping.subject(key)}{others}")
            if key not in held:
                return say("No stop is set.")
            stopping.clear_stop(cluster, home, key)
            say(f"Cleared the stop for {stopping.subject(key)}.{others}")
        else:
            if database is not None:
                stopping.check_database(cluster, database)
            try:
                stopping.set_stop(cluster, home, key, reason)
            except Refused as error:
                raise Failure(f"{error}{stopping.FOR_TEAMS * (error.status == 403)}") from None
            say(f"Set the stop for {stopping.subject(key)}.")
            say(f"To lift it: {stopping.clear_command(key)}")
        if not timeout_s:
            return None

        nodes: dict[str, bool] = {}

        def all_confirmed() -> bool:
            nodes.clear()
            nodes.update(stopping.confirmations(cluster, key, held=not clear))
            return all(nodes.values())

        try:
            if installation.wait_until(all_confirmed, timeout_s):
                return say(f"Confirmed on every governed node ({len(nodes)}).")
        except Failure as failure:
            raise Failure(f"the stop is as you asked, but cannot be confirmed: {failure}") from None
        silent = [node for node, confirmed in nodes.items() if not confirmed]
        cure = "dbsched doctor says why" if clear else "on such a node, run dbsched restore"
        raise Failure(f"no confirmation within {timeout} from {listed(silent)}; {cure}")
