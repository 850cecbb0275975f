"""The rollout of a revision, as pure functions of a policy, its nodes' reports and the time.

The invariant: a revision becomes stable only by passing every step, by `rollbackTo` naming one that
once did, or by enforcing nothing that the stable one does not. All that a rollout knows is in the
policy's status and in the NodeSchedules, so any pass can be repeated after a crash.

`requests` decides which revision is the candidate, `diff` finds what it changes, `steps` moves
it on, `evaluation` judges one step, and `canaries` picks nodes.
"""
