# The owner's part: a policy that only admits teams. Each then applies something like team.yaml.
apiVersion: dbsched.io/v1alpha1
kind: SchedulingPolicy
metadata:
  name: teams
spec:
  mode: Shadow # no team goes higher
  teams:
    namespaceSelector: {matchLabels: {dbsched.io/team: "true"}}
    classes: [oltp, olap, background]
    maxFloor: 10%
    maxRaiseLimit: 200%
