# Generated from api/dbsched_api by `python -m tests.operator.generated`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodeschedules.dbsched.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: dbsched.io
  scope: Cluster
  names:
    kind: NodeSchedule
    singular: nodeschedule
    plural: nodeschedules
    categories:
    - dbsched
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Policy
      type: string
      jsonPath: .spec.policy
    - name: Stable
      type: string
      jsonPath: .status.stableRevision
    - name: Candidate
      type: string
      jsonPath: .status.candidateRevision
    - name: Role
      type: string
      jsonPath: .spec.candidate.role
    - name: Fallback
      type: string
      jsonPath: .status.fallback
    - name: Heartbeat
      type: date
      jsonPath: .status.heartbeat
    schema:
      openAPIV3Schema:
        description: Joins the operator and the agent of the node that it is named after. Not for editing.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Written by the operator.
            properties:
              policy:
                description: The SchedulingPolicy that governs the node.
                type: string
              stable:
                description: In force whenever the candidate is not, also while the API server is away.
                properties:
                  revision:
                    description: The hash of what changes behaviour, or kernel.
                    type: string
                  modelDigest:
                    maxLength: 71
                    type: string
                    description: The bundle that decides. Without one, rules decides.
                  databases:
                    description: Each with its effective mode. A pod belongs to the first that selects it.
                    items:
                      description: An entry as it is stored and run. What a later release added is off unless it says so.
                        So what an earlier release stored keeps its behaviour and its name, and a policy's newer defaults
                        make a candidate.
                      properties:
                        name:
                          description: Names it in status, metrics and commands. A ScheduledDatabase is NAMESPACE/NAME.
                          maxLength: 127
                          type: string
                        namespace:
                          description: The namespace of its pods, or * for otherPods.
                          maxLength: 63
                          type: string
                        podSelector:
                          description: Its pods. Leave poolers out.
                          properties:
                            matchLabels:
                              additionalProperties:
                                maxLength: 63
                                type: string
                              description: Labels that must have these values.
                              maxProperties: 16
                              type: object
                            matchExpressions:
                              description: Conditions that must all hold.
                              items:
                                description: A condition on one label.
                                properties:
                                  key:
                                    description: The label.
                                    maxLength: 317
                                    type: string
                                  operator:
                                    description: How the label relates to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: For In and NotIn.
                                    items:
                                      maxLength: 63
                                      type: string
                                    maxItems: 64
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              maxItems: 16
                              type: array
                          type: object
                        engine:
                          enum:
                          - postgresql
                          - mysql
                          - clickhouse
                          - milvus
                          - generic
                          type: string
                          description: What runs in them. mysql is for MariaDB too. generic sees only the names of processes
                            and threads.
                        class:
                          description: The class of the work that no rule matches.
                          enum:
                          - oltp
                          - vector
                          - olap
                          - background
                          type: string
                        mode:
                          description: By default the policy's mode, and never higher than that.
                          enum:
                          - Disabled
                          - Shadow
                          - Enforce
                          type: string
                        floor:
                          description: The share of the managed pods' CPU that each of its classes gets whenever it wants
                            it.
                          maxLength: 8
                          type: string
                        connection:
                          description: Without one, work is classed by process titles and thread names, and locks are not
                            seen.
                          properties:
                            secretName:
                              maxLength: 253
                              type: string
                              description: 'A Secret with the keys username and password: in dbsched''s namespace for a policy,
                                and in its own for a ScheduledDatabase. It may also hold ca.crt, and tls.crt and tls.key for
                                a client certificate.'
                            port:
                              maximum: 65535
                              minimum: 1
                              type: integer
                              description: By default the engine's usual port.
                            database:
                              description: The PostgreSQL database to connect to. Sessions of all databases are seen from
                                any.
                              maxLength: 128
                              minLength: 1
                              type: string
                            tls:
                              description: How the connection is encrypted.
                              properties:
                                mode:
                                  description: As PostgreSQL's sslmode. The two that verify need ca.crt in the Secret.
                                  enum:
                                  - disable
                                  - prefer
                                  - require
                                  - verify-ca
                                  - verify-full
                                  type: string
                                serverName:
                                  maxLength: 253
                                  type: string
                                  description: The name that the server's certificate must carry, since the agent connects
                                    to a pod's IP.
                              type: object
                          type: object
                        rules:
                          description: The first that matches gives the class.
                          items:
                            description: Gives a class to the work that meets all of its conditions. In a name, * matches
                              anything.
                            properties:
                              class:
                                description: The class of the work that matches.
                                enum:
                                - oltp
                                - vector
                                - olap
                                - background
                                type: string
                              user:
                                maxLength: 128
                                minLength: 1
                                type: string
                                description: The session's user.
                              database:
                                maxLength: 128
                                minLength: 1
                                type: string
                                description: The session's database.
                              application:
                                maxLength: 128
                                minLength: 1
                                type: string
                                description: The session's application or client name, in any case.
                              threadName:
                                maxLength: 128
                                minLength: 1
                                type: string
                                description: The thread's name, of which the kernel keeps 15 bytes.
                              processName:
                                maxLength: 128
                                minLength: 1
                                type: string
                                description: The process's name, of which the kernel keeps 15 bytes.
                              cpuTimeOver:
                                maxLength: 32
                                type: string
                                description: The CPU time of one statement. Time spent waiting never counts.
                              tags:
                                additionalProperties:
                                  maxLength: 128
                                  minLength: 1
                                  type: string
                                maxProperties: 8
                                minProperties: 1
                                type: object
                                description: Tags in the statement's comments, as sqlcommenter and marginalia write them.
                                  All must match, and * may stand in a value. For postgresql and mysql.
                              queryId:
                                maxLength: 64
                                type: string
                                description: 'The statement''s shape, as the server prints it, in quotes: PostgreSQL''s query_id,
                                  MySQL''s digest or ClickHouse''s normalized_query_hash.'
                            required:
                            - class
                            type: object
                          maxItems: 32
                          type: array
                        slo:
                          description: Latency objectives by class. A class without one is still ranked.
                          properties:
                            oltp:
                              description: For transactions.
                              properties:
                                p99:
                                  description: 99% of operations should take no longer.
                                  maxLength: 32
                                  type: string
                              required:
                              - p99
                              type: object
                            vector:
                              description: For vector search.
                              properties:
                                p99:
                                  description: 99% of operations should take no longer.
                                  maxLength: 32
                                  type: string
                              required:
                              - p99
                              type: object
                            olap:
                              description: For reports.
                              properties:
                                p99:
                                  description: 99% of operations should take no longer.
                                  maxLength: 32
                                  type: string
                              required:
                              - p99
                              type: object
                            background:
                              description: For maintenance and batch work.
                              properties:
                                p99:
                                  description: 99% of operations should take no longer.
                                  maxLength: 32
                                  type: string
                              required:
                              - p99
                              type: object
                          type: object
                        latency:
                          description: Histograms to use in place of the engine's own figure, at most one for each class.
                          items:
                            description: A Prometheus histogram, served by the pod itself, of one class's latency.
                            properties:
                              class:
                                description: The class that it measures.
                                enum:
                                - oltp
                                - vector
                                - olap
                                - background
                                type: string
                              metric:
                                description: Its name, without _bucket.
                                maxLength: 200
                                type: string
                              port:
                                description: The pod's port that serves it.
                                maximum: 65535
                                minimum: 1
                                type: integer
                              path:
                                description: Where it is served.
                                maxLength: 200
                                type: string
                              labels:
                                additionalProperties:
                                  maxLength: 128
                                  minLength: 1
                                  type: string
                                description: Only series with these labels count. They are summed.
                                maxProperties: 8
                                type: object
                              unit:
                                description: The unit of its buckets. Left at seconds, it follows a name that ends in another
                                  unit.
                                enum:
                                - nanoseconds
                                - microseconds
                                - milliseconds
                                - seconds
                                - minutes
                                - hours
                                type: string
                            required:
                            - class
                            - metric
                            - port
                            type: object
                          maxItems: 4
                          type: array
                        raiseLimit:
                          description: Opts in to raising a CPU limit that throttles latency-bound work.
                          properties:
                            ceiling:
                              description: The highest limit, as a percentage of the container's own.
                              maxLength: 8
                              type: string
                          required:
                          - ceiling
                          type: object
                        numaLocality:
                          description: Opts in to keeping each container on the CPUs next to its memory.
                          type: boolean
                        slowStatements:
                          enum:
                          - Yield
                          - Ignore
                          type: string
                          description: Whether slow statements yield. By default not.
                        shortSlices:
                          description: Whether latency-bound threads get short time slices. By default not.
                          type: boolean
                        requestPerThread:
                          description: 'For a generic pod whose threads each serve one request at a time: measure its latency.'
                          type: boolean
                        namespaceSelector:
                          description: Only otherPods has one, and an entry for pods that are being handed to otherPods.
                          properties:
                            matchLabels:
                              additionalProperties:
                                maxLength: 63
                                type: string
                              description: Labels that must have these values.
                              maxProperties: 16
                              type: object
                            matchExpressions:
                              description: Conditions that must all hold.
                              items:
                                description: A condition on one label.
                                properties:
                                  key:
                                    description: The label.
                                    maxLength: 317
                                    type: string
                                  operator:
                                    description: How the label relates to the values.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: For In and NotIn.
                                    items:
                                      maxLength: 63
                                      type: string
                                    maxItems: 64
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              maxItems: 16
                              type: array
                          type: object
                      required:
                      - name
                      - namespace
                      - podSelector
                      - engine
                      - class
                      type: object
                    type: array
                required:
                - revision
                - databases
                type: object
              candidate:
                description: A revision on trial.
                properties:
                  policy:
                    description: It has the same entries, pods and connections as the stable one.
                    properties:
                      revision:
                        description: The hash of what changes behaviour, or kernel.
                        type: string
                      modelDigest:
                        maxLength: 71
                        type: string
                        description: The bundle that decides. Without one, rules decides.
                      databases:
                        description: Each with its effective mode. A pod belongs to the first that selects it.
                        items:
                          description: An entry as it is stored and run. What a later release added is off unless it says
                            so. So what an earlier release stored keeps its behaviour and its name, and a policy's newer defaults
                            make a candidate.
                          properties:
                            name:
                              description: Names it in status, metrics and commands. A ScheduledDatabase is NAMESPACE/NAME.
                              maxLength: 127
                              type: string
                            namespace:
                              description: The namespace of its pods, or * for otherPods.
                              maxLength: 63
                              type: string
                            podSelector:
                              description: Its pods. Leave poolers out.
                              properties:
                                matchLabels:
                                  additionalProperties:
                                    maxLength: 63
                                    type: string
                                  description: Labels that must have these values.
                                  maxProperties: 16
                                  type: object
                                matchExpressions:
                                  description: Conditions that must all hold.
                                  items:
                                    description: A condition on one label.
                                    properties:
                                      key:
                                        description: The label.
                                        maxLength: 317
                                        type: string
                                      operator:
                                        description: How the label relates to the values.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        description: For In and NotIn.
                                        items:
                                          maxLength: 63
                                          type: string
                                        maxItems: 64
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  maxItems: 16
                                  type: array
                              type: object
                            engine:
                              enum:
                              - postgresql
                              - mysql
                              - clickhouse
                              - milvus
                              - generic
                              type: string
                              description: What runs in them. mysql is for MariaDB too. generic sees only the names of processes
                                and threads.
                            class:
                              description: The class of the work that no rule matches.
                              enum:
                              - oltp
                              - vector
                              - olap
                              - background
                              type: string
                            mode:
                              description: By default the policy's mode, and never higher than that.
                              enum:
                              - Disabled
                              - Shadow
                              - Enforce
                              type: string
                            floor:
                              description: The share of the managed pods' CPU that each of its classes gets whenever it wants
                                it.
                              maxLength: 8
                              type: string
                            connection:
                              description: Without one, work is classed by process titles and thread names, and locks are
                                not seen.
                              properties:
                                secretName:
                                  maxLength: 253
                                  type: string
                                  description: 'A Secret with the keys username and password: in dbsched''s namespace for
                                    a policy, and in its own for a ScheduledDatabase. It may also hold ca.crt, and tls.crt
                                    and tls.key for a client certificate.'
                                port:
                                  maximum: 65535
                                  minimum: 1
                                  type: integer
                                  description: By default the engine's usual port.
                                database:
                                  description: The PostgreSQL database to connect to. Sessions of all databases are seen from
                                    any.
                                  maxLength: 128
                                  minLength: 1
                                  type: string
                                tls:
                                  description: How the connection is encrypted.
                                  properties:
                                    mode:
                                      description: As PostgreSQL's sslmode. The two that verify need ca.crt in the Secret.
                                      enum:
                                      - disable
                                      - prefer
                                      - require
                                      - verify-ca
                                      - verify-full
                                      type: string
                                    serverName:
                                      maxLength: 253
                                      type: string
                                      description: The name that the server's certificate must carry, since the agent connects
                                        to a pod's IP.
                                  type: object
                              type: object
                            rules:
                              description: The first that matches gives the class.
                              items:
                                description: Gives a class to the work that meets all of its conditions. In a name, * matches
                                  anything.
                                properties:
                                  class:
                                    description: The class of the work that matches.
                                    enum:
                                    - oltp
                                    - vector
                                    - olap
                                    - background
                                    type: string
                                  user:
                                    maxLength: 128
                                    minLength: 1
                                    type: string
                                    description: The session's user.
                                  database:
                                    maxLength: 128
                                    minLength: 1
                                    type: string
                                    description: The session's database.
                                  application:
                                    maxLength: 128
                                    minLength: 1
                                    type: string
                                    description: The session's application or client name, in any case.
                                  threadName:
                                    maxLength: 128
                                    minLength: 1
                                    type: string
                                    description: The thread's name, of which the kernel keeps 15 bytes.
                                  processName:
                                    maxLength: 128
                                    minLength: 1
                                    type: string
                                    description: The process's name, of which the kernel keeps 15 bytes.
                                  cpuTimeOver:
                                    maxLength: 32
                                    type: string
                                    description: The CPU time of one statement. Time spent waiting never counts.
                                  tags:
                                    additionalProperties:
                                      maxLength: 128
                                      minLength: 1
                                      type: string
                                    maxProperties: 8
                                    minProperties: 1
                                    type: object
                                    description: Tags in the statement's comments, as sqlcommenter and marginalia write them.
                                      All must match, and * may stand in a value. For postgresql and mysql.
                                  queryId:
                                    maxLength: 64
                                    type: string
                                    description: 'The statement''s shape, as the server prints it, in quotes: PostgreSQL''s
                                      query_id, MySQL''s digest or ClickHouse''s normalized_query_hash.'
                                required:
                                - class
                                type: object
                              maxItems: 32
                              type: array
                            slo:
                              description: Latency objectives by class. A class without one is still ranked.
                              properties:
                                oltp:
                                  description: For transactions.
                                  properties:
                                    p99:
                                      description: 99% of operations should take no longer.
                                      maxLength: 32
                                      type: string
                                  required:
                                  - p99
                                  type: object
                                vector:
                                  description: For vector search.
                                  properties:
                                    p99:
                                      description: 99% of operations should take no longer.
                                      maxLength: 32
                                      type: string
                                  required:
                                  - p99
                                  type: object
                                olap:
                                  description: For reports.
                                  properties:
                                    p99:
                                      description: 99% of operations should take no longer.
                                      maxLength: 32
                                      type: string
                                  required:
                                  - p99
                                  type: object
                                background:
                                  description: For maintenance and batch work.
                                  properties:
                                    p99:
                                      description: 99% of operations should take no longer.
                                      maxLength: 32
                                      type: string
                                  required:
                                  - p99
                                  type: object
                              type: object
                            latency:
                              description: Histograms to use in place of the engine's own figure, at most one for each class.
                              items:
                                description: A Prometheus histogram, served by the pod itself, of one class's latency.
                                properties:
                                  class:
                                    description: The class that it measures.
                                    enum:
                                    - oltp
                                    - vector
                                    - olap
                                    - background
                                    type: string
                                  metric:
                                    description: Its name, without _bucket.
                                    maxLength: 200
                                    type: string
                                  port:
                                    description: The pod's port that serves it.
                                    maximum: 65535
                                    minimum: 1
                                    type: integer
                                  path:
                                    description: Where it is served.
                                    maxLength: 200
                                    type: string
                                  labels:
                                    additionalProperties:
                                      maxLength: 128
                                      minLength: 1
                                      type: string
                                    description: Only series with these labels count. They are summed.
                                    maxProperties: 8
                                    type: object
                                  unit:
                                    description: The unit of its buckets. Left at seconds, it follows a name that ends in
                                      another unit.
                                    enum:
                                    - nanoseconds
                                    - microseconds
                                    - milliseconds
                                    - seconds
                                    - minutes
                                    - hours
                                    type: string
                                required:
                                - class
                                - metric
                                - port
                                type: object
                              maxItems: 4
                              type: array
                            raiseLimit:
                              description: Opts in to raising a CPU limit that throttles latency-bound work.
                              properties:
                                ceiling:
                                  description: The highest limit, as a percentage of the container's own.
                                  maxLength: 8
                                  type: string
                              required:
                              - ceiling
                              type: object
                            numaLocality:
                              description: Opts in to keeping each container on the CPUs next to its memory.
                              type: boolean
                            slowStatements:
                              enum:
                              - Yield
                              - Ignore
                              type: string
                              description: Whether slow statements yield. By default not.
                            shortSlices:
                              description: Whether latency-bound threads get short time slices. By default not.
                              type: boolean
                            requestPerThread:
                              description: 'For a generic pod whose threads each serve one request at a time: measure its
                                latency.'
                              type: boolean
                            namespaceSelector:
                              description: Only otherPods has one, and an entry for pods that are being handed to otherPods.
                              properties:
                                matchLabels:
                                  additionalProperties:
                                    maxLength: 63
                                    type: string
                                  description: Labels that must have these values.
                                  maxProperties: 16
                                  type: object
                                matchExpressions:
                                  description: Conditions that must all hold.
                                  items:
                                    description: A condition on one label.
                                    properties:
                                      key:
                                        description: The label.
                                        maxLength: 317
                                        type: string
                                      operator:
                                        description: How the label relates to the values.
                                        enum:
                                        - In
                                        - NotIn
                                        - Exists
                                        - DoesNotExist
                                        type: string
                                      values:
                                        description: For In and NotIn.
                                        items:
                                          maxLength: 63
                                          type: string
                                        maxItems: 64
                                        type: array
                                    required:
                                    - key
                                    - operator
                                    type: object
                                  maxItems: 16
                                  type: array
                              type: object
                          required:
                          - name
                          - namespace
                          - podSelector
                          - engine
                          - class
                          type: object
                        type: array
                    required:
                    - revision
                    - databases
                    type: object
                  role:
                    enum:
                    - Shadow
                    - Canary
                    type: string
                    description: A Shadow decides beside the stable revision. A Canary is in force.
                  trial:
                    description: Names this attempt. An agent that has abandoned a trial never takes it up again.
                    type: string
                  leaseUntil:
                    description: The agent drops the candidate at this time. The operator keeps moving it on.
                    format: date-time
                    type: string
                  switchback:
                    description: Without one, as an earlier release may have left it, a Canary is in force all the time.
                    properties:
                      periodSeconds:
                        description: A whole number of windows. Periods start at multiples of it in Unix time.
                        exclusiveMinimum: true
                        type: integer
                        minimum: 0
                      seed:
                        description: Orders each pair.
                        type: integer
                    required:
                    - periodSeconds
                    - seed
                    type: object
                required:
                - policy
                - role
                - trial
                - leaseUntil
                type: object
              windowSeconds:
                description: The length of a window. Windows start at multiples of it in Unix time.
                exclusiveMinimum: true
                type: integer
                minimum: 0
              measureGain:
                description: As in the policy. Left out during a rollout.
                properties:
                  every:
                    description: It starts at multiples of this in Unix time. The default comes round to every hour.
                    maxLength: 32
                    type: string
                  duration:
                    description: For half of this time the databases have no protection. Only whole pairs of windows run.
                    maxLength: 32
                    type: string
                type: object
              teams:
                description: Present if the policy admits teams.
                properties:
                  mode:
                    description: No team's entry goes higher.
                    enum:
                    - Disabled
                    - Shadow
                    - Enforce
                    type: string
                  databases:
                    description: Those of the namespaces that have pods here, each with its own stable and candidate.
                    items:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    type: array
                required:
                - mode
                type: object
              confirmAfterSeconds:
                description: How long the agent may keep its news after reading this. Set while many nodes wait for their
                  specs, so that those go first. An abandoned trial or an off switch is reported at once.
                minimum: 0
                type: integer
            required:
            - policy
            - stable
            type: object
          status:
            description: Written by the node's agent.
            properties:
              stableRevision:
                type: string
                description: The stable revision that it runs, which lags the spec if a model was refused.
              candidateRevision:
                type: string
                description: The candidate that it holds.
              databases:
                description: The entries that have pods here.
                items:
                  description: One entry's pods on the node.
                  properties:
                    name:
                      description: The entry's name.
                      type: string
                    pods:
                      description: How many pods.
                      type: integer
                    mode:
                      description: What is really done to them, after off switches and annotations.
                      enum:
                      - Disabled
                      - Shadow
                      - Enforce
                      type: string
                  required:
                  - name
                  - pods
                  - mode
                  type: object
                type: array
              rules:
                description: For the entries with rules that have had pods here.
                items:
                  description: What an entry's rules have matched since the agent started. Each is named by a hash.
                  properties:
                    database:
                      description: The entry's name.
                      type: string
                    matched:
                      description: The rules, of the stable revision or the last candidate, that have matched some work.
                      items:
                        type: string
                      type: array
                    unmatched:
                      description: Those that have not, in an hour or more of watching its pods.
                      items:
                        type: string
                      type: array
                  required:
                  - database
                  type: object
                type: array
              windows:
                description: The latest windows, oldest first.
                items:
                  description: Counts over one finished stretch of time.
                  properties:
                    startSeconds:
                      description: 'In Unix time: a multiple of the spec''s windowSeconds.'
                      type: integer
                    lengthSeconds:
                      description: How much of it was counted. Its first fifth is left out when the arm has just changed.
                      type: number
                    arm:
                      enum:
                      - Stable
                      - Candidate
                      type: string
                      description: Which revision was in force.
                    revision:
                      description: That revision's name.
                      type: string
                    databases:
                      description: By database and role.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      type: array
                    undecidedSeconds:
                      type: number
                      description: Time in which its model failed, or was late or uncertain. Absent without a model.
                  required:
                  - startSeconds
                  - lengthSeconds
                  - arm
                  - revision
                  type: object
                maxItems: 12
                type: array
              shadow:
                description: For a candidate in shadow, or else for a stable revision that enforces nothing.
                properties:
                  revision:
                    description: The revision in shadow.
                    type: string
                  ticks:
                    description: How many decisions it made.
                    type: integer
                  divergence:
                    description: The mean share of the CPU, from 0 to 1, that it would have given to other work.
                    type: number
                  overriddenTicks:
                    description: Decisions that the guard changed.
                    type: integer
                  fallbackTicks:
                    description: Decisions for which its model failed, or was late or uncertain.
                    type: integer
                  changes:
                    description: What its latest decision would have changed.
                    items:
                      type: string
                    maxItems: 8
                    type: array
                  againstRules:
                    description: Absent until a model has decided under contention.
                    properties:
                      ticks:
                        description: 'The decisions compared: one in seven of those that the model made while work waited.'
                        type: integer
                      weight:
                        description: Some pod's weight differed by a quarter or more.
                        type: integer
                      cap:
                        description: Some pod's cap differed by a quarter or more, or only one of the two had a cap.
                        type: integer
                      priority:
                        description: Some threads at work had another priority level.
                        type: integer
                      order:
                        description: Other slow statements went first.
                        type: integer
                    required:
                    - ticks
                    type: object
                required:
                - revision
                - ticks
                - divergence
                - overriddenTicks
                type: object
              problems:
                description: What is wrong now.
                items:
                  description: Something that keeps dbsched from doing all that it was asked.
                  properties:
                    reason:
                      description: One CamelCase word, such as LimitBound or AuthenticationFailed.
                      type: string
                    message:
                      description: The cause and the cure.
                      type: string
                    database:
                      type: string
                      description: The entry, unless it concerns the whole node.
                    pod:
                      type: string
                      description: As namespace/name.
                  required:
                  - reason
                  - message
                  type: object
                maxItems: 16
                type: array
              abandoned:
                description: The last trial that the agent gave up.
                properties:
                  trial:
                    description: The candidate's trial.
                    type: string
                  message:
                    description: The harm that it saw, or why the candidate could not be run.
                    type: string
                required:
                - trial
                - message
                type: object
              heartbeat:
                description: When the agent wrote this.
                format: date-time
                type: string
              observedGeneration:
                description: The generation of the spec that it had last read.
                type: integer
              version:
                description: The agent's release.
                type: string
              fallback:
                type: string
                description: Why the model is set aside just now.
              namespaces:
                description: Those that have pods here, if the policy admits teams.
                items:
                  type: string
                type: array
              teams:
                description: A report like this one for each ScheduledDatabase that has pods here.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              latches:
                description: 'The off switches that hold here: keys of the stop ConfigMap, node, restore.'
                items:
                  type: string
                type: array
              capabilities:
                additionalProperties:
                  type: string
                description: 'What the node offers, such as its cgroup version and whether the agent may write. statements
                  is measured, unused, or polled: and the cause. slices is yes or no.'
                type: object
            required:
            - heartbeat
            - observedGeneration
            type: object
        required:
        - spec
        type: object
