import pytest

from dbsched_agent.inputs.pods import MalformedPod, parse_pod


def container(name, cpu="500m", **fields):
    return {"name": name, "resources": {"requests": {"cpu": cpu}}} | fields


def status(name, state="running", **fields):
    return {"name": name, "containerID": f"cri-o://{name}-id", "state": {state: {}}} | fields


def pod(spec=None, **status_fields):
    return {
        "metadata": {"name": "orders-1", "namespace": "shop", "uid": "1-2"},
        "spec": spec or {"containers": [container("db")]},
        "status": {"containerStatuses": [status("db")]} | status_fields,
    }


def with_metadata(**fields):
    return pod() | {"metadata": pod()["metadata"] | fields}


def test_running_sidecars_are_containers_and_finished_init_containers_are_not():
    spec = {
        "containers": [container("db")],
        "initContainers": [container("setup"), container("proxy", restartPolicy="Always")],
    }
    inits = [status("setup", "terminated"), status("proxy", restartCount=2)]
    info = parse_pod(pod(spec, initContainerStatuses=inits))
    assert [(each.name, each.id) for each in info.containers] == [
        ("db", "db-id"),
        ("proxy", "proxy-id"),
    ]
    assert (info.has_sidecars, info.restarts) == (True, 2)


def test_a_pod_that_has_only_just_been_scheduled_has_no_containers():
    info = parse_pod(pod() | {"status": {"phase": "Pending"}})
    assert (info.containers, info.running, info.ready, info.ip) == ((), False, False, None)


@pytest.mark.parametrize(
    ("quantity", "amount"),
    [
        ("2Gi", 2 << 30),
        ("1.5G", 1.5e9),
        ("129e6", 129e6),
        (4096, 4096),
        ("1500m", 1.5),
        ("1E", 1e18),
    ],
)
def test_quantities_are_read_as_kubernetes_spells_them(quantity, amount):
    spec = {"containers": [{"name": "db", "resources": {"limits": {"memory": quantity}}}]}
    assert parse_pod(pod(spec)).containers[0].memory_limit_bytes == amount


def test_a_resize_is_under_way_from_its_admission_until_it_is_applied():
    def parse(applied_cpu, *conditions):
        statuses = [status("db") | container("db", applied_cpu)]
        true = [{"type": each, "status": "True"} for each in conditions]
        return parse_pod(pod(containerStatuses=statuses, conditions=true))

    assert parse("1").resizing
    assert not parse("1", "PodResizePending").resizing
    assert not parse("0.5").resizing
    assert parse("1").cpu_sizes != parse("0.5").cpu_sizes


def with_pod_level_resources(*conditions):
    """As the kubelet's `getCPULimit` and `convertToAPIPodLevelResourcesStatus` report it."""
    size = {"requests": {"cpu": "1"}, "limits": {"cpu": "2"}}
    return pod(
        {"resources": size, "containers": [{"name": "db"}]},
        containerStatuses=[status("db", resources={"limits": {"cpu": "2"}})],
        resources=size,
        conditions=[{"type": each, "status": "True"} for each in conditions],
    )


def test_a_container_that_reports_its_pods_limit_is_not_being_resized():
    assert not parse_pod(with_pod_level_resources()).resizing
    assert parse_pod(with_pod_level_resources("PodResizeInProgress")).resizing
    assert parse_pod(with_pod_level_resources()).request_cores == 1


def test_a_weight_counts_as_a_request_where_the_kubelet_reads_it_back():
    assert not parse_pod(pod()).weight_is_request
    lowered = parse_pod(pod(resources={"requests": {"cpu": "25m"}}))
    assert lowered.weight_is_request
    assert (lowered.resizing, lowered.cpu_sizes) == (False, parse_pod(pod()).cpu_sizes)


def test_a_restart_does_not_look_like_a_resize():
    up = parse_pod(pod(containerStatuses=[status("db") | container("db")]))
    down = parse_pod(pod(containerStatuses=[status("db", "waiting")]))
    assert up.cpu_sizes == down.cpu_sizes


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        ({"metadata": {"name": "orders-1"}}, "lacks the field 'uid'"),
        (pod({"containers": [container("db", "lots")]}), "'lots' is not a quantity"),
        (pod(containerStatuses=["db"]), "wrong form"),
        ([], "wrong form"),
        (with_metadata(annotations={"dbsched.io/off": True}), "shop/orders-1.*annotations.dbsched"),
        (with_metadata(labels={"app": 5}), "labels.app"),
        (with_metadata(labels={"app": "\ud800"}), "shop/orders-1"),
        (with_metadata(name=["a"]), "a pod has a bad 'name'"),
        (pod(podIP=1), "'ip'"),
    ],
)
def test_what_is_not_a_pod_is_refused_with_the_cause(raw, cause):
    with pytest.raises(MalformedPod, match=cause):
        parse_pod(raw)
