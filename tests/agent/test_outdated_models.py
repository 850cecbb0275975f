"""After an upgrade that changes the model's features, `rules` stands for a stored bundle."""

import json

import pytest

from dbsched_agent.revisions.models import Models
from dbsched_api.bundle import EARLIER_BUILTINS, builtin, builtin_digest
from dbsched_api.revision import resolve
from tests.agent.harness import policy, revision
from tests.agent.test_files import POLICY, Folder
from tests.control.bundles import constant_bundle, first_release_bundle
from tests.waiting import until

OLD = first_release_bundle()


def running(harness):
    in_force = harness.reporter.result.in_force
    assert harness.plan.weights
    return in_force.revision, in_force.model


async def test_the_stable_revision_is_enforced_by_rules_and_status_says_to_adapt_again(harness):
    harness.schedule(old := revision(harness.store(OLD)))
    await harness.run(5)
    assert running(harness) == (harness.status.stable_revision, "rules") == (old.revision, "rules")
    [problem] = harness.status.problems
    assert problem.reason == "ModelOutdated"
    assert "run dbsched adapt again on the same traces" in problem.message


async def test_a_rollback_to_it_does_not_keep_the_model_that_was_rolled_back(harness):
    harness.schedule(revision(harness.store(constant_bundle())))
    await harness.run(2)
    harness.schedule(old := revision(harness.store(OLD)))
    await harness.run(5)
    assert running(harness) == (old.revision, "rules")


async def test_an_edit_that_keeps_the_outdated_model_can_be_tried(harness):
    edited = revision(harness.store(OLD), slo="40ms")
    harness.schedule(revision(OLD), edited)
    await harness.run(5)
    assert running(harness) == (edited.revision, "rules")


async def test_an_outdated_model_cannot_pass_a_rollout_as_a_new_one(harness):
    harness.schedule(revision(), revision(harness.store(OLD)))
    await harness.run(3)
    assert "other features" in harness.status.abandoned.message


@pytest.mark.parametrize("digest", sorted(EARLIER_BUILTINS))
async def test_an_earlier_builtin_needs_no_copy_and_gives_way_to_the_new_one(harness, digest):
    old, new = resolve(policy(), digest), revision(builtin())
    harness.schedule(old)
    await harness.run(5)
    assert running(harness) == (harness.status.stable_revision, "rules") == (old.revision, "rules")
    assert harness.reasons() == {"BuiltinReplaced"}
    harness.schedule(old, new)
    await harness.run(2)
    assert harness.reporter.result.in_force.model == builtin_digest()
    harness.schedule(new)
    await harness.run(1)
    assert not harness.reasons()


async def test_in_file_mode_the_agent_starts_with_one(tmp_path):
    folder = Folder(tmp_path)
    (folder.secrets / "tuned").mkdir(parents=True)
    (folder.secrets / "tuned" / "model.bundle").write_bytes(OLD)
    folder.policy.write_text(f"{POLICY}  model: {json.dumps({'configMap': {'name': 'tuned'}})}\n")
    source = folder.open()
    models, (digest,) = Models(source), source.inputs().model_digests
    models.want([digest])
    await until(lambda: not models.busy)
    assert models.get(digest).reason == "ModelOutdated"
