# A small shop with a problem: customers' transactions share one PostgreSQL with reports, and its
# node with a batch job that takes every CPU. The data and the passwords are throwaway.
apiVersion: v1
kind: Namespace
metadata: {name: shop}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: orders-setup, namespace: shop}
data:
  setup.sql: |
    CREATE ROLE app LOGIN PASSWORD 'quickstart';
    CREATE ROLE analyst LOGIN PASSWORD 'quickstart' IN ROLE pg_read_all_data;
    CREATE ROLE dbsched LOGIN PASSWORD 'quickstart' IN ROLE pg_monitor;
    CREATE DATABASE shop OWNER app;
---
apiVersion: v1
kind: Service
metadata: {name: orders, namespace: shop}
spec:
  selector: {app: orders}
  ports: [{port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: orders, namespace: shop}
spec:
  serviceName: orders
  selector: {matchLabels: {app: orders}}
  template:
    metadata: {labels: {app: orders}}
    spec:
      containers:
        - name: postgres
          image: postgres:18
          # With the disk out of the picture, latency here is about CPU alone.
          args: [postgres, -c, fsync=off]
          env: [{name: POSTGRES_PASSWORD, value: quickstart}]
          resources: {requests: {cpu: 250m, memory: 256Mi}}
          readinessProbe:
            exec: {command: [pg_isready, --host=127.0.0.1]}
            periodSeconds: 5
            timeoutSeconds: 5
          volumeMounts: [{name: setup, mountPath: /docker-entrypoint-initdb.d}]
      volumes: [{name: setup, configMap: {name: orders-setup}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: clients, namespace: shop}
spec:
  selector: {matchLabels: {app: clients}}
  template:
    metadata: {labels: {app: clients}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: customers
          image: postgres:18
          command: [bash, -c]
          args:
            - |
              export PGHOST=orders PGDATABASE=shop PGUSER=app PGPASSWORD=quickstart PGCONNECT_TIMEOUT=5
              while sleep 1; do
                pgbench --initialize --quiet &&
                  pgbench --builtin=simple-update --client=8 --rate=100 --time=86400 --progress=10
              done
          resources: {requests: {cpu: 200m}}
        - name: reports
          image: postgres:18
          command: [bash, -c]
          args:
            - |
              export PGHOST=orders PGDATABASE=shop PGUSER=analyst PGPASSWORD=quickstart PGCONNECT_TIMEOUT=5
              echo 'SELECT count(DISTINCT md5(n::text)) FROM generate_series(1, 100000) n' >/tmp/report
              while sleep 1; do
                pgbench --no-vacuum --file=/tmp/report --client=4 --time=86400 --progress=60
              done
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: etl, namespace: shop}
spec:
  selector: {matchLabels: {app: etl}}
  template:
    metadata: {labels: {app: etl}}
    spec:
      terminationGracePeriodSeconds: 1
      affinity:
        podAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - {labelSelector: {matchLabels: {app: orders}}, topologyKey: kubernetes.io/hostname}
      containers:
        - name: etl
          image: postgres:18
          command: [bash, -c, "for _ in $(seq $(nproc)); do sha256sum /dev/zero & done; wait"]
          resources: {requests: {cpu: 250m}}
