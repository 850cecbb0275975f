apiVersion: v2
name: dbsched
description: Gives database work on Kubernetes the right CPU at the right moment
type: application
version: 0.2.0
appVersion: 0.2.0
# ValidatingAdmissionPolicy, and service account tokens that name their node.
kubeVersion: ">=1.30.0-0"
keywords: [database, cpu, scheduling, postgresql, clickhouse, milvus]
annotations:
  artifacthub.io/license: Apache-2.0
