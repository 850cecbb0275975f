"""What `top` and `explain` say of slow statements."""

from rich.console import Console, Group

from dbsched_api.live import PodState, StatementState
from dbsched_cli.views.node import statements


def pod(*running, enforced=True, sensed=True):
    fields = {"pod": "shop/orders", "engine": "postgresql", "enforced": enforced, "sensed": sensed}
    return PodState.model_construct(**fields, statements=list(running))


def statement(pid, yields, why):
    level = "idle" if yields else "normal"
    return StatementState(
        pid=pid, work_class="olap", cpu_s=0.4, age_s=2, priority=level, yields=yields, why=why
    )


def shown(pods, sensor="measured"):
    console = Console(width=200)
    with console.capture() as printed:
        console.print(Group(*statements(pods, sensor)))
    return [" ".join(line.split()) for line in printed.get().strip().splitlines()]


def test_those_that_do_not_yield_come_first_and_many_are_cut_short():
    many = [statement(pid, True, "it is slow") for pid in range(100, 130)]
    lines = shown([pod(*many, statement(7, False, "it holds a lock"))])
    assert lines[2].startswith("shop/orders 7 olap 400ms")
    assert lines[2].endswith("no it holds a lock")
    assert lines[3].endswith("yes, idle it is slow")
    assert lines[-1] == "and 15 more"


def test_in_shadow_they_would_yield():
    assert "would, idle" in shown([pod(statement(7, True, "it is slow"), enforced=False)])[2]


def test_a_pod_without_the_sensor_is_named_with_the_cause():
    lines = shown([pod(sensed=False)], "polled: the kernel has no BTF")
    assert lines[-1] == "None yields in shop/orders: the kernel has no BTF."


def test_with_nothing_slow_there_is_no_section():
    assert shown([pod()]) == []
