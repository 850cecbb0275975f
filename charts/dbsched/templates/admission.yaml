{{- /* RBAC cannot say "its own node". The API server puts that in each pod's token. */}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: dbsched-agent-own-node
  labels: {{- include "dbsched.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [dbsched.io]
        apiVersions: ["*"]
        resources: [nodeschedules, nodeschedules/status]
        operations: [CREATE, UPDATE, DELETE]
  matchConditions:
    - name: from-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:dbsched-agent"
  validations:
    - expression: >-
        request.name in
        request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
      message: an agent may write only the status of its own node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: dbsched-agent-own-node
  labels: {{- include "dbsched.labels" . | nindent 4 }}
spec:
  policyName: dbsched-agent-own-node
  validationActions: [Deny]
