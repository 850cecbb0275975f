"""Each learner, with the real networks, on a small problem whose optimum is known."""

from dataclasses import replace

import numpy as np
import pytest

from dbsched_control.model.answer import MOVES, Answer
from dbsched_control.model.observation import GROUP_FEATURES
from dbsched_control.model.onnx import blank_observation

pytestmark = pytest.mark.slow


@pytest.fixture
def random():
    import torch

    torch.set_num_threads(1)
    torch.manual_seed(0)
    return np.random.default_rng(0)


def new_learner(**settings):
    from dbsched_training.config import Config
    from dbsched_training.learner import Learner
    from dbsched_training.networks.hdrl import Hdrl

    small = {"width": 16, "layers": 1, "batch": 64, "curiosity": 0, "feature_noise": 0}
    small |= {"weight_decay": 0.05, "outlier_reward": 100}
    rates = {"learning_rate": 0.005, "encoder_learning_rate": 0.002}
    config = Config(**small | rates | settings)
    return Learner(Hdrl(config), config)


def situation(sign=0.0, ranks=(0,)):
    """One group and one node of each of these classes, in a state that `sign` tells apart."""
    ranks = np.array(ranks)
    blank = blank_observation(len(ranks), len(ranks))
    blank.state[:8] = blank.nodes[:, :8] = sign
    blank.groups[:, GROUP_FEATURES.index("may_lift")] = 1
    return replace(
        blank,
        group_rank=ranks,
        node_rank=ranks,
        node_group=np.arange(len(ranks)),
    )


def tried(random, observation):
    zero = Answer.zero(len(observation.groups), len(observation.nodes))
    return replace(zero, priority=random.uniform(-1, 1, len(zero.priority)).astype(np.float32))


def transition(observation, answer, reward, ahead=0, violated=False, task=0):
    from dbsched_training.experience import Transition

    return Transition(observation, answer, reward, ahead, bool(ahead), violated, task)


def best_answer(learner, observation):
    from dbsched_training.acting import choose

    return choose(learner.networks, [observation], [0], None)[0].answer


def test_sac_finds_each_class_its_own_optimum_in_sets_of_any_size(random):
    import torch

    from dbsched_training.batch import Batch

    optimum = np.array([0.7, 0.0, -0.4, 0.5])
    learner = new_learner(
        sac_updates=130,
        correction_cost=0,
        first_entropy=-1,
        last_entropy=-1,
        weight_decay=0,
        learning_rate=0.03,
        encoder_learning_rate=0.003,
    )
    stored = []
    for _ in range(2000):
        sign, ranks = random.choice([-1, 1]), random.integers(4, size=random.integers(1, 5))
        answer = tried(random, observation := situation(sign, ranks))
        # As in training, the reward is the gain over the prior, which answers about zero.
        best, moved = sign * optimum[ranks], answer.priority
        reward = (2 * best * moved - moved**2).sum()
        stored.append(transition(observation, answer, reward))
    learner.replay.add(stored)
    for progress in (0, 0.3, 0.9):
        learner.anneal(progress)
        learner.train_sub_controllers(random)

    networks = learner.networks
    for sign in (-1, 1):
        ranks = [0, 1, 2, 3, 1]
        batch = Batch.of([situation(sign, ranks)])
        _, gaussian = networks.subs(batch, networks.encoder(batch))
        draws, _ = gaussian.squashed(torch.randn(2000, 1, 1))
        means = draws.mean(0)[:, 0].detach().numpy()
        assert means == pytest.approx(sign * optimum[ranks], abs=0.15)


def test_sac_pays_now_for_a_larger_reward_later_and_keeps_its_entropy_on_target(random):
    import torch

    from dbsched_training.batch import Batch

    learner = new_learner(
        sac_updates=40,
        correction_cost=0,
        discount=0.9999,
        first_entropy=-0.5,
        target_smoothing=0.1,
        first_temperature=0.05,
    )
    stored = []
    for _ in range(500):
        first = tried(random, situation())
        moved = (1 + first.priority[0]) / 2
        later = replace(situation(moved), node_movable=np.zeros(1, np.bool_))
        stored.append(transition(situation(), first, -0.5 * moved, ahead=1))
        stored.append(transition(later, Answer.zero(1, 1), moved))
    learner.replay.add(stored)
    batch, entropies = Batch.of([situation()]), []
    for _ in range(14):
        learner.train_sub_controllers(random)
        _, gaussian = learner.networks.subs(batch, learner.networks.encoder(batch))
        entropies.append(-gaussian.squashed(torch.randn(5000, 1))[1].mean().item())

    assert best_answer(learner, situation()).priority[0] > 0.5
    # The temperature hunts about its level.
    assert np.mean(entropies[-5:]) == pytest.approx(-0.5, abs=0.25)


def test_ppo_finds_the_best_move_for_each_state_among_those_not_masked(random):
    from dbsched_training.acting import Exploration, Lever, choose
    from dbsched_training.experience import MetaStep

    learner = new_learner(ppo_epochs=2, move_cost=0)
    mask = MOVES[:, 0] < 10
    observations = [replace(situation(sign), move_mask=mask) for sign in (-1, 1)] * 64
    for seed in range(20):
        exploration = Exploration([Lever.MOVE] * len(observations), 1, seed)
        choices = choose(learner.networks, observations, range(len(observations)), exploration)
        steps = []
        for observation, (answer, odds, value) in zip(observations, choices, strict=True):
            assert mask[answer.move]
            reward = observation.state[0] * np.log(MOVES[answer.move, 0] / MOVES[answer.move, 3])
            steps.append(MetaStep(observation, answer.move, odds, reward - value, reward))
        learner.train_meta_controller(steps, random)

    for observation, gains in zip(observations, ([0.4, 2.5], [6, 0.06]), strict=False):
        assert MOVES[best_answer(learner, observation).move, [0, 3]] == pytest.approx(gains)


def test_fine_tuning_leaves_the_prior_only_as_far_as_the_gain_pays_for(random):
    learner = new_learner(sac_updates=150, correction_cost=0.5, first_temperature=1e-3)
    answers = [tried(random, situation()) for _ in range(1000)]
    learner.replay.add([transition(situation(), each, 0.3 * each.priority[0]) for each in answers])
    learner.train_sub_controllers(random)
    assert best_answer(learner, situation()).priority[0] == pytest.approx(0.3, abs=0.1)


def test_imitation_brings_a_new_model_to_the_teachers_answers(random):
    from dbsched_training.learners.imitation import Lesson
    from dbsched_training.teacher import Teacher

    learner, teacher = new_learner(imitation_updates=200), Teacher()
    seen = [situation(ranks=(0, 2, 2, 3)) for _ in range(2)]
    for each, load in zip(seen, (-1, 1), strict=True):
        each.groups[:, GROUP_FEATURES.index("may_order")] = 1
        each.groups[:, GROUP_FEATURES.index("entitlement")] = 0.25
        each.groups[1, GROUP_FEATURES.index("log_load")] = each.state[0] = load
    for progress in (0, 0.9):
        learner.imitate([Lesson.of(teacher, each) for each in seen], progress, random)
    for each in seen:
        ours, theirs = best_answer(learner, each), teacher.act(each)
        assert ours.groups[1:3, 2:] == pytest.approx(theirs.groups[1:3, 2:], abs=0.1)
        assert ours.groups[1:3, 0] == pytest.approx(theirs.groups[1:3, 0], abs=0.05)
        assert np.log(MOVES[ours.move]) == pytest.approx(teacher.log_gains(each), abs=0.6)


def test_each_phase_leaves_the_other_tier_alone_and_both_train_the_encoder(random):
    from dbsched_training.experience import MetaStep

    learner = new_learner(sac_updates=2, weight_decay=0)
    observation = situation(1, (0, 2, 2))
    observation.candidates[:] = [[0, 1, 2, 1, 2, 0], [1, 2, 0, 0, 1, 2]]
    observation.nodes[:] = random.normal(size=observation.nodes.shape)
    learner.replay.add([transition(observation, tried(random, observation), 1.0)])

    def changed_by(phase):
        before = learner.networks.weights()
        phase()
        after = learner.networks.weights()
        return {name for name in before if (before[name] != after[name]).any()}

    by_sac = changed_by(lambda: learner.train_sub_controllers(random))
    by_ppo = changed_by(
        lambda: learner.train_meta_controller([MetaStep(observation, 1, -4.0, 1.0, 1.0)], random)
    )
    assert {name.split(".")[0] for name in by_sac} == {"encoder", "subs", "critic", "dynamics"}
    assert {name.split(".")[0] for name in by_ppo} == {"encoder", "meta"}
    # PPO's loss has no term for structure, so this can only have come through the attention.
    assert {"encoder.structure.judge.0.weight", "encoder.layers.0.score.0.weight"} <= by_ppo


def test_maml_finds_the_start_that_is_best_after_one_step(random):
    import torch

    from dbsched_training.learners.maml import adapted_loss

    curvatures, optima, rate = np.array([1.0, 8.0]), np.array([-1.0, 1.0]), 0.1
    theta = torch.zeros((), requires_grad=True)
    tasks = [(task, task) for task in zip(curvatures, optima, strict=True)]
    optimiser = torch.optim.SGD([theta], lr=1.0)
    for _ in range(50):
        optimiser.zero_grad()
        adapted_loss(
            lambda p, task: task[0] * (p["theta"] - task[1]) ** 2 / 2, {"theta": theta}, tasks, rate
        ).backward()
        optimiser.step()

    # About -0.43. Plain training ends at 0.78, and MAML to the first order at 0.28.
    pull = curvatures * (1 - rate * curvatures) ** 2
    assert theta.item() == pytest.approx(pull @ optima / pull.sum(), abs=1e-4)


def test_curiosity_fades_on_familiar_states(random):
    import torch

    from dbsched_training.learners.curiosity import surprise
    from dbsched_training.learners.replay import Sample

    def flipping(observation):
        flipped = replace(observation, state=-observation.state)
        zero = Answer.zero(1, 1)
        return [transition(observation, zero, 0.0, ahead=1), transition(flipped, zero, 0.0)]

    networks = new_learner().networks
    strange = replace(situation(), state=random.normal(size=len(situation().state)).astype("f"))
    stored = [each for o in (situation(1), situation(-1), strange) for each in flipping(o)]
    familiar, novel = (
        Sample.of(stored, np.array(rows), np.ones(len(rows)), "cpu") for rows in ([0, 2], [4])
    )
    before = surprise(networks, familiar).mean().item()
    optimiser = torch.optim.Adam(networks.dynamics.parameters(), 0.01)
    for _ in range(150):
        optimiser.zero_grad()
        surprise(networks, familiar).mean().backward()
        optimiser.step()

    assert surprise(networks, familiar).max() < before / 100 < surprise(networks, novel)


def test_novelty_notices_an_unseen_combination_of_ordinary_values(random):
    import torch

    from dbsched_training.networks.novelty import Novelty

    novelty = Novelty(2)
    novelty.fit(torch.randn(5000, 1).expand(-1, 2))
    along, across = novelty(torch.tensor([[1.0, 1.0], [1.0, -1.0]])).tolist()
    assert (along, across) == pytest.approx((1 / 2.25, 1 / 0.25), rel=0.05)


def test_replay_favours_violations_and_its_weights_undo_the_bias(random):
    from dbsched_training.learners.replay import Replay

    replay, zero = Replay(capacity=2), Answer.zero(1, 1)
    replay.add([transition(situation(), zero, 0.0, violated=bad) for bad in (True, False, True)])
    replay.reprioritise(np.array([0, 1]), [1.0, 1.0])
    rows, importance = replay.draw(20_000, 1.0, random)

    assert [each.violated for each in replay.transitions] == [False, True]
    assert rows.mean() == pytest.approx(11**0.4 / (1 + 11**0.4), abs=0.01)
    assert (rows * importance).mean() == pytest.approx(0.5, abs=0.01)
