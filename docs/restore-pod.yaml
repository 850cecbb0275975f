# Undoes dbsched's changes on a node whose agent cannot. Set nodeName, and the image that you installed.
apiVersion: v1
kind: Pod
metadata: {name: dbsched-restore, namespace: dbsched}
spec:
  nodeName: NODE
  restartPolicy: Never
  hostPID: true
  automountServiceAccountToken: false
  tolerations: [{operator: Exists}]
  containers:
    - name: restore
      image: dbsched:0.2.0
      args: [restore] # add --clear to let an agent act on the node again
      resources: {requests: {cpu: 100m}}
      securityContext: {privileged: true, runAsUser: 0}
      volumeMounts:
        - {name: cgroup, mountPath: /host/cgroup} # as in the agent, whose paths the journal holds
        - {name: state, mountPath: /var/lib/dbsched}
  volumes:
    - {name: cgroup, hostPath: {path: /sys/fs/cgroup}}
    - {name: state, hostPath: {path: /var/lib/dbsched, type: Directory}}
