{{- /*
Of OpenShift's own SCCs only `privileged` admits an agent, even a shadow-only one: `hostaccess`
allows neither its user nor its seccomp profile. The operator fits `restricted-v2`, which every
account may use. Elsewhere this role grants nothing, so `helm template` needs no --api-versions.
*/}}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: dbsched-agent-scc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dbsched.labels" . | nindent 4 }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [privileged]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: dbsched-agent-scc
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "dbsched.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: dbsched-agent-scc}
subjects:
  - {kind: ServiceAccount, name: dbsched-agent, namespace: {{ .Release.Namespace | quote }}}
