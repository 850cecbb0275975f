# A MySQL cluster from Oracle's operator, and a MariaDB from mariadb-operator.
#
# Each Secret goes in dbsched's own namespace:
#   kubectl -n dbsched create secret generic orders-monitor \
#     --from-literal=username=dbsched --from-literal=password=...
# It names a user with these grants, on MySQL:
#   GRANT PROCESS, REPLICATION CLIENT ON *.* TO dbsched;
#   GRANT SELECT ON performance_schema.* TO dbsched;
# And on MariaDB:
#   GRANT PROCESS, SLAVE MONITOR ON *.* TO dbsched;
apiVersion: dbsched.io/v1alpha1
kind: SchedulingPolicy
metadata:
  name: mysql
spec:
  mode: Shadow # changes nothing; set Enforce once status looks right
  databases:
    - name: orders
      namespace: shop
      podSelector: # the servers, and not the routers
        matchLabels: {mysql.oracle.com/cluster: orders, component: mysqld}
      engine: mysql
      class: oltp # of the work that no rule matches
      connection: {secretName: orders-monitor}
      # Slow statements yield with no rule. This is for work that should from its start.
      rules:
        - {class: olap, user: analyst}
      slo:
        oltp: {p99: 50ms} # a statement that has used more CPU than this is olap until it ends
    - name: wiki
      namespace: shop
      podSelector:
        matchLabels: {app.kubernetes.io/name: mariadb, app.kubernetes.io/instance: wiki}
      engine: mysql # MariaDB too
      class: oltp
      connection: {secretName: wiki-monitor}
