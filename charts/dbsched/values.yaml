# One release serves a whole cluster. Give it a namespace of its own: agents read its Secrets.

# Agents run unprivileged, with the node's cgroups read-only, and no policy can enforce anything.
shadowOnly: false

# The operator and the agents share one image.
image:
  registry: ""
  repository: dbsched
  tag: "" # by default the chart's appVersion
  digest: "" # sha256:..., which overrides the tag
  pullPolicy: IfNotPresent
imagePullSecrets: [] # such as [{name: registry-login}]

crds:
  # They are upgraded with the chart, and kept with your policies on uninstall.
  install: true

# For the operator and the agents. A class of your own must have preemptionPolicy: Never.
priorityClass:
  create: true
  name: dbsched
  value: 1000000

operator:
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  podLabels: {}
  podAnnotations: {}
  env: []

# Agents run on the nodes that policies select.
agent:
  # Set no CPU limit: a throttled agent is late to lift a lock holder, and late to restore.
  resources:
    requests: {cpu: 100m, memory: 200Mi}
    limits: {memory: 512Mi}
  # The small container that restores the node if the agent's is killed.
  supervisorResources:
    requests: {cpu: 10m, memory: 24Mi}
    limits: {memory: 256Mi}
  tolerations: [{operator: Exists}]
  maxUnavailable: 10% # how many agents an upgrade replaces at a time
  stateDir: /var/lib/dbsched # on the node; holds the journal
  cgroupRoot: /sys/fs/cgroup # on the node
  podLabels: {}
  podAnnotations: {}
  env: []

# Lets those who may edit a namespace run `dbsched explain` and `top` on its pods, and on no others.
gateway:
  enabled: true
  # Who may reach it through the API server. It still wants proof of rights in a namespace.
  groups: [system:authenticated]

prometheus:
  url: "" # where a rollout's PromQL checks are sent

# These two need the Prometheus Operator's CRDs.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
alerts:
  enabled: false
  labels: {}

# A ConfigMap for Grafana's sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

networkPolicy:
  enabled: false
  # The peers that may reach our pods: Prometheus, and the API server for `dbsched top` and `explain`.
  ingressFrom: []
  # Egress rules. If you give any, allow DNS, the API server, Prometheus and the databases.
  egress: []
