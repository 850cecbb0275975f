# On each node, a PostgreSQL whose transactions share one CPU with reports. The servers keep to the
# host's last CPU, which leaves the others to the cluster itself.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: orders, namespace: shop}
data:
  setup.sql: |
    CREATE ROLE app LOGIN;
    CREATE ROLE analyst LOGIN;
    CREATE ROLE dbsched LOGIN PASSWORD 'throwaway' IN ROLE pg_monitor;
  transaction: |
    BEGIN;
    SELECT count(*) FROM generate_series(1, 5000);
    SELECT count(*) FROM generate_series(1, 5000);
    SELECT count(*) FROM generate_series(1, 5000);
    COMMIT;
  report: |
    SELECT count(*) FROM (SELECT generate_series(1, 10000000)) AS numbers;
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: orders, namespace: shop}
spec:
  selector: {matchLabels: {app: orders}}
  template:
    metadata: {labels: {app: orders}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: postgres
          image: postgres:18
          command: [bash, -c]
          args:
            - |
              last=$(grep Cpus_allowed_list /proc/self/status | grep -o '[0-9]*$')
              exec taskset --cpu-list $last docker-entrypoint.sh postgres -c jit=off
          env: [{name: POSTGRES_PASSWORD, value: throwaway}]
          resources: {requests: {cpu: 200m}}
          volumeMounts: [{name: files, mountPath: /docker-entrypoint-initdb.d}]
        - name: clients
          image: postgres:18
          command: [bash, -c]
          args:
            - |
              export PGHOST=127.0.0.1 PGDATABASE=postgres
              run() { while sleep 1; do pgbench --no-vacuum --time=86400 "$@"; done; }
              run --username=app --file=/files/transaction --client=12 --rate=25 --latency-limit=500 &
              run --username=analyst --file=/files/report --client=20
          resources: {requests: {cpu: 200m}}
          volumeMounts: [{name: files, mountPath: /files}]
      volumes: [{name: files, configMap: {name: orders}}]
