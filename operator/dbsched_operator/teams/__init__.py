"""ScheduledDatabases. Each is rolled out as a policy of one entry, on the nodes that have its pods.

The invariant: nothing of one is an input to another's plan. Each has its own status, which holds
its revisions, and its own part of a NodeSchedule and of that node's report.

`admission` says which policies take a namespace, `hosts` shows a node as one of them sees it,
`plan` decides for it, `reconciler` chooses whose turn that is, and `parts` fills a NodeSchedule.
"""
