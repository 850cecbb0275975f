from dataclasses import replace

import numpy as np
import pytest

from dbsched_control.model.answer import LIFT, SHARE, WEIGHTS
from dbsched_training.twin.families import Family
from tests.training.observations import random_observation

pytestmark = pytest.mark.slow


def tenants(load, slo_s=0.03):
    pod = {"like": "postgresql", "copies": 2, "workloads": [{"like": "transactions", "load": load}]}
    pod["slo_s"] = {"oltp": slo_s}
    return Family("tenants", {"cores": 2, "duration_s": 46, "pods": [pod]}).draw(0)


def played(scenarios, seed=0, **settings):
    from dbsched_training.collect import Job, play
    from dbsched_training.config import Config
    from dbsched_training.networks.hdrl import Hdrl

    config = Config(**{"width": 8, "layers": 1, "replicas": 2, "fork_ticks": 15} | settings)
    return play(Job(config, Hdrl(config).weights(), scenarios, seed))


def test_a_fork_that_explores_nothing_repeats_the_episode_that_it_came_from(monkeypatch):
    monkeypatch.setattr("dbsched_training.collect.Exploration", lambda *_: None)
    [whole] = played([tenants(0.48)], forks=3)

    stretches = sorted(whole.rewards[at : at + 15] for at in (0, 15, 30))
    for replica in (0, 1):
        replayed = sorted(fork.replicas[replica].rewards for fork in whole.forks)
        np.testing.assert_allclose(replayed, stretches, atol=1e-6)
    for fork in whole.forks:
        np.testing.assert_allclose(fork.plain_rewards, fork.replicas[0].rewards, atol=1e-6)


def test_exploration_goes_where_slos_were_missed():
    calm, strained = played([tenants(0.02, slo_s=5.0), tenants(0.6)], forks=1, calm_odds=1e-9)
    assert (len(calm.forks), len(strained.forks)) == (0, 2)


def test_each_group_has_noise_of_its_own_which_holds_for_a_while():
    import torch

    from dbsched_training.acting import Exploration, Lever
    from dbsched_training.batch import Batch

    observation = random_observation(np.random.default_rng(0), groups=6, nodes=9)
    alike = replace(observation, groups=0 * observation.groups)
    exploration = Exploration([Lever.SHARES] * 2, hold_ticks=2, seed=0)
    batch = Batch.of([alike, alike])
    first, second, third = (exploration.noise(batch, torch.arange(2))[1].groups for _ in range(3))
    first, second, third = (each[:, :2] for each in (first, second, third))

    assert len(first.unique()) == first.numel()
    assert (first[:6] == -first[6:]).all()
    assert (first == second).all()
    assert (first != third).all()


def test_an_episode_explores_one_lever_and_leaves_the_others_at_their_best():
    from dbsched_training.acting import Exploration, Lever, choose
    from dbsched_training.config import Config
    from dbsched_training.networks.hdrl import Hdrl

    observation = random_observation(np.random.default_rng(0), groups=6, nodes=9)
    observation = replace(observation, meta_due=True, move_mask=np.ones_like(observation.move_mask))
    explored = [lever for lever in Lever for _ in range(8)]
    networks, exploration = Hdrl(Config()).eval(), Exploration(explored, 1, seed=0)
    [(best, _, _)] = choose(networks, [observation], [0], None)
    changed = []
    for answer, _, _ in choose(networks, [observation] * 32, range(32), exploration):
        columns = (np.abs(answer.groups - best.groups) > 1e-4).any(0)
        lifts = columns[LIFT] and not np.allclose(answer.priority, best.priority, atol=1e-4)
        changed.append((answer.move != best.move, columns[SHARE], lifts, columns[WEIGHTS:].any()))
    assert (np.reshape(changed, (4, 8, 4)).any(1) == np.eye(4)).all()


def test_what_follows_the_last_push_adds_to_its_reward_and_is_never_drawn():
    from dbsched_training.config import Config
    from dbsched_training.experience import transitions
    from dbsched_training.learners.replay import Replay

    settings = {"hold_ticks": 10, "fork_ticks": 15, "discount": 0.999999}
    [whole] = played([tenants(0.48)], forks=1, **settings)
    replay = Replay(capacity=10)
    replay.add(list(transitions(whole.forks[0].replicas[0], np.ones(15), 0, Config(**settings))))

    push, _ = replay.transitions
    assert (push.reward, push.has_next) == (pytest.approx(15, rel=1e-3), True)
    assert not replay.draw(100, 0, np.random.default_rng(0))[0].any()
