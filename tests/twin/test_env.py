import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from dbsched_training.twin.env import TwinEnv
from dbsched_training.twin.families import families
from dbsched_training.twin.run import run
from dbsched_training.twin.simulator import Simulator

pytestmark = pytest.mark.slow
[BUSY] = [each for each in families("validation") if each.name.endswith("busy_neighbours")]


def short(family, seed=0, cores=2):
    return family.draw(seed).model_copy(update={"cores": cores, "duration_s": 25})


def test_gymnasiums_own_checker_accepts_it():
    check_env(TwinEnv(families("validation")), skip_render_check=True)


def test_no_action_is_rules_and_an_episode_is_truncated_with_its_scenario():
    scenario, env = short(BUSY), TwinEnv(())
    env.reset(options={"scenario": scenario})
    ends = [env.step(None)[2:4] for _ in range(24)]
    assert ends == [(False, False)] * 23 + [(False, True)]
    assert env.outcomes().classes == run(scenario, "rules").classes
    with pytest.raises(RuntimeError, match="ended at 25 s"):
        env.step(None)


@pytest.mark.parametrize("family", families("training"), ids=lambda family: family.name)
def test_random_actions_stay_within_the_spaces_and_the_nodes_cpus(family):
    env = TwinEnv(())
    observation, _ = env.reset(options={"scenario": short(family, cores=4)})
    env.action_space.seed(0)
    while not env.simulator.finished:
        action = env.action_space.sample(observation.move_mask)
        assert action in env.action_space
        observation, reward, _, _, info = env.step(action)
        assert observation in env.observation_space
        assert info["decision"].fallback != "Invalid"
        assert -np.inf < reward <= 1e-6
        assert env.simulator.snapshot.busy_cores <= 4 + 1e-6


def test_a_scenario_plays_the_same_every_time_and_brings_every_policy_the_same_work():
    scenario = short(BUSY)
    rules, again, kernel = (run(scenario, each).classes for each in ("rules", "rules", "kernel"))
    assert rules == again != kernel
    assert [each.due for each in rules.values()] == [each.due for each in kernel.values()]


def test_a_copy_has_the_same_future_and_does_not_disturb_the_original():
    scenario = short(BUSY)
    original = Simulator(scenario)
    for _ in range(10):
        original.tick()
    for simulator in (original.copy(), original):
        while not simulator.finished:
            simulator.tick()
        assert simulator.outcomes().classes == run(scenario, "kernel").classes
