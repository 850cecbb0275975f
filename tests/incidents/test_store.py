"""Periods on disk."""

import threading
from math import inf

from dbsched_agent.telemetry.periods.disk import MOST_WAITING, Disk
from dbsched_agent.telemetry.periods.store import MOST_AGE_S, Store
from dbsched_api.periods import MOST_CALM, read_periods
from tests.incidents.periods import NOW_S, period


def starts(store, since_s=-NOW_S, until_s=inf, pod=None):
    found = read_periods(store.read(NOW_S + since_s, NOW_S + until_s, pod))
    return [each.start_s - NOW_S for each in found]


def test_an_answer_has_one_pods_periods_in_a_span_and_the_calm_one_before(tmp_path):
    store = Store(tmp_path / "periods")
    own = [period(0, 600), period(600, 10, "lock"), period(610, 600), period(1210, 10, "lock")]
    store.write([*own, period(1215, 10, "lock", pod="shop/o'ther"), period(1300, 10, "lock")])
    assert starts(store, 1212, 1250, "shop/orders-0") == [610, 1210]
    assert starts(store, pod="shop/o'ther") == [1215]
    assert starts(store, 9000) == []
    assert (tmp_path / "periods").stat().st_mode & 0o77 == 0


def test_a_period_that_has_grown_replaces_itself_and_outlasts_a_restart(tmp_path):
    store = Store(tmp_path / "periods")
    for duration_s in (5, 10):
        store.write([period(0, duration_s, "lock")])
    (found,) = read_periods(Store(tmp_path / "periods").read(0, inf, None))
    assert found.duration_s == 10


def test_the_oldest_make_way_by_age_and_by_size(tmp_path):
    store = Store(tmp_path / "periods", most_bytes=1 << 20)
    store.write([period(-MOST_AGE_S - 1), period(0)])
    assert starts(store) == [0]
    store.write([period(10 * n, symptom="lock") for n in range(1, 3000)])
    kept = starts(store)
    assert kept == list(range(int(kept[0]), 30_000, 10))
    assert 500 < len(kept) < 2900


def test_of_too_many_calm_periods_every_pod_keeps_its_share(tmp_path):
    store, pods = Store(tmp_path / "periods"), ("shop/a", "shop/b")
    store.write([period(10 * n, pod=pod) for n in range(MOST_CALM) for pod in pods])
    found = [each.pod for each in read_periods(store.read(0, inf, None))]
    assert all(abs(found.count(pod) - MOST_CALM / 2) < 20 for pod in pods)


def test_a_damaged_file_is_set_aside_and_recording_goes_on(tmp_path):
    (tmp_path / "periods.sqlite").write_bytes(b"not a database" * 1000)
    store = Store(tmp_path / "periods.sqlite")
    assert store.read(0, inf, None) is None
    store.write([period(0)])
    assert starts(store) == [0]
    assert (tmp_path / "periods.damaged").read_bytes().startswith(b"not a database")


async def test_while_the_disk_stalls_only_the_latest_periods_wait_for_it(tmp_path, caplog):
    stalled, recovered = threading.Event(), threading.Event()

    class Stalling(Store):
        def write(self, periods):
            stalled.set()
            recovered.wait(60)
            super().write(periods)

    disk, last = Disk(Stalling(tmp_path / "periods")), 2 * MOST_WAITING
    for number in range(last + 1):
        disk.write([period(number, 1, "lock")])
        stalled.wait(60)
    recovered.set()
    kept = [each.start_s - NOW_S for each in read_periods(await disk.read(0, inf, None))]
    disk.close()
    assert kept == [0, *range(last - MOST_WAITING + 1, last + 1)]
    assert caplog.text.count("the disk does not keep up") == 1
