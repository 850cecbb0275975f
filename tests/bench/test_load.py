"""The benchmarks' figures are only as honest as the reading of pgbench's log."""

import pytest

from testbed.load import read_log


def log_of(folder, *operations):
    """Each operation is (intended start, latency, script), in seconds."""
    lines = []
    for number, (start, latency, script) in enumerate(operations):
        seconds, microseconds = divmod(round((start + latency) * 1e6), 10**6)
        lines.append(f"0 {number} {round(latency * 1e6)} {script} {seconds} {microseconds} 0\n")
    (folder / "log").write_text("".join(lines))
    return folder / "log"


def test_an_operation_belongs_to_the_window_in_which_it_was_due(tmp_path):
    log = log_of(tmp_path, (99, 1.5, 0), (100.5, 0.01, 0), (101.9, 3, 0), (102.5, 0.02, 0))
    seen = read_log(log, 100, 102, None, gave_up_at=105)
    assert seen.latency_s.tolist() == [0.01, 3]
    assert seen.share_over(0.05) == 0.5
    assert seen.completed == 2


def test_operations_that_never_got_to_start_are_over_any_slo(tmp_path):
    log = log_of(tmp_path, *((100 + tenth / 10, 0.001, 0) for tenth in range(11)))
    seen = read_log(log, 100, 102, 10, gave_up_at=103)
    assert seen.share_over(3600) == pytest.approx(0.5, abs=0.05)
    assert seen.percentile_s(99) == pytest.approx(2, abs=0.05)


def test_only_the_first_script_is_measured(tmp_path):
    log = log_of(tmp_path, (100.1, 0.002, 0), (100.2, 0.9, 1))
    assert read_log(log, 100, 102, None, gave_up_at=103).latency_s.tolist() == [0.002]


def test_a_database_that_answered_nothing_has_missed_everything(tmp_path):
    assert read_log(log_of(tmp_path), 100, 102, 10, gave_up_at=103).share_over(3600) == 1


def test_a_deadlocks_victim_in_a_closed_loop_is_not_completed(tmp_path):
    log = log_of(tmp_path, (100.1, 0.002, 0))
    log.write_text(log.read_text() + "0 1 failed 0 101 200000\n")
    assert read_log(log, 100, 102, None, gave_up_at=103).completed == 1
