# Generated from api/dbsched_api by `python -m tests.operator.generated`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: scheduleddatabases.dbsched.io
  annotations:
    helm.sh/resource-policy: keep
spec:
  group: dbsched.io
  scope: Namespaced
  names:
    kind: ScheduledDatabase
    singular: scheduleddatabase
    plural: scheduleddatabases
    shortNames:
    - sdb
    categories:
    - dbsched
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Mode
      type: string
      jsonPath: .spec.mode
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Stable
      type: string
      jsonPath: .status.stableRevision
    - name: Candidate
      type: string
      jsonPath: .status.candidateRevision
    - name: Pods
      type: integer
      jsonPath: .status.databases[0].pods
    - name: Enforced
      type: integer
      jsonPath: .status.databases[0].enforced
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        description: Has dbsched schedule a database of this namespace, once a policy's teams admits it.
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: Which pods are the database, and what their work is. At most 16 KiB as JSON.
            properties:
              podSelector:
                description: Its pods. Leave poolers out.
                properties:
                  matchLabels:
                    additionalProperties:
                      maxLength: 63
                      pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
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
                          pattern: ^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$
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
                            pattern: ^([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?$
                            type: string
                          maxItems: 64
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                      x-kubernetes-validations:
                      - message: In and NotIn need values; Exists and DoesNotExist take none
                        rule: (self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)
                    maxItems: 16
                    type: array
                type: object
                x-kubernetes-validations:
                - message: a key of matchLabels is not a valid label
                  rule: '!has(self.matchLabels) || self.matchLabels.all(key, key.matches(''^([a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$''))'
              engine:
                enum:
                - postgresql
                - mysql
                - clickhouse
                - milvus
                - generic
                type: string
                description: What runs in them. mysql is for MariaDB too. generic sees only the names of processes and threads.
              class:
                description: The class of the work that no rule matches.
                enum:
                - oltp
                - vector
                - olap
                - background
                type: string
              mode:
                description: Never higher than the mode of the policy that admits it.
                enum:
                - Disabled
                - Shadow
                - Enforce
                type: string
                default: Shadow
              floor:
                description: The share of the managed pods' CPU that each of its classes gets whenever it wants it.
                maxLength: 8
                type: string
                x-kubernetes-validations:
                - message: must be a percentage from 1% to 25%
                  rule: self.matches('^[0-9]{1,4}([.][0-9]{1,2})?%$') && double(self.replace('%', '')) >= 1.0 && double(self.replace('%',
                    '')) <= 25.0
                default: 5%
              connection:
                description: Without one, work is classed by process titles and thread names, and locks are not seen.
                properties:
                  secretName:
                    maxLength: 253
                    type: string
                    x-kubernetes-validations:
                    - message: must be lower-case letters, digits and '-', with a letter or digit at each end
                      rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                    description: 'A Secret with the keys username and password: in dbsched''s namespace for a policy, and
                      in its own for a ScheduledDatabase. It may also hold ca.crt, and tls.crt and tls.key for a client certificate.'
                  port:
                    maximum: 65535
                    minimum: 1
                    type: integer
                    description: By default the engine's usual port.
                  database:
                    description: The PostgreSQL database to connect to. Sessions of all databases are seen from any.
                    maxLength: 128
                    minLength: 1
                    type: string
                    default: postgres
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
                        default: prefer
                      serverName:
                        maxLength: 253
                        type: string
                        x-kubernetes-validations:
                        - message: must be lower-case letters, digits and '-', with a letter or digit at each end
                          rule: self.matches('^[a-z0-9]([-a-z0-9]*[a-z0-9])?([.][a-z0-9]([-a-z0-9]*[a-z0-9])?)*$')
                        description: The name that the server's certificate must carry, since the agent connects to a pod's
                          IP.
                    type: object
                    x-kubernetes-validations:
                    - message: verify-full needs a serverName
                      rule: self.mode != 'verify-full' || has(self.serverName)
                    default:
                      mode: prefer
                type: object
              rules:
                description: The first that matches gives the class.
                items:
                  description: Gives a class to the work that meets all of its conditions. In a name, * matches anything.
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
                      x-kubernetes-validations:
                      - message: must be a duration with a unit, such as 2s or 1h30m, from 1ms to 24h
                        rule: "self.matches('^(([0-9]{1,6}([.][0-9]{1,9})?)(ns|us|\xB5s|ms|s|m|h)){1,3}$') && duration(self)\
                          \ >= duration('1ms') && duration(self) <= duration('24h')"
                      description: The CPU time of one statement. Time spent waiting never counts.
                    tags:
                      additionalProperties:
                        maxLength: 128
                        minLength: 1
                        type: string
                      maxProperties: 8
                      minProperties: 1
                      type: object
                      description: Tags in the statement's comments, as sqlcommenter and marginalia write them. All must match,
                        and * may stand in a value. For postgresql and mysql.
                    queryId:
                      maxLength: 64
                      type: string
                      x-kubernetes-validations:
                      - message: must be a 64-bit number in quotes, such as "-4312097311", with no leading 0, or the 64 lower-case
                          hexadecimal digits of a MySQL digest
                        rule: 'self.matches(''^[0-9a-f]{64}$'') || self.matches(''^(-[1-9][0-9]{0,18}|[1-9][0-9]{0,19})$'')
                          && (size(self) < 20 || self <= (self.startsWith(''-'') ? ''-9223372036854775808'' : ''18446744073709551615''))'
                      description: 'The statement''s shape, as the server prints it, in quotes: PostgreSQL''s query_id, MySQL''s
                        digest or ClickHouse''s normalized_query_hash.'
                  required:
                  - class
                  type: object
                  x-kubernetes-validations:
                  - message: set at least one of user, database, application, threadName, processName, cpuTimeOver, tags,
                      queryId
                    rule: has(self.user) || has(self.database) || has(self.application) || has(self.threadName) || has(self.processName)
                      || has(self.cpuTimeOver) || has(self.tags) || has(self.queryId)
                  - message: a key of tags must be 1 to 64 letters, digits and -_./ with no *
                    rule: '!has(self.tags) || self.tags.all(key, key.matches(''^[-A-Za-z0-9_./]{1,64}$''))'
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
                        x-kubernetes-validations:
                        - message: must be a duration with a unit, such as 2s or 1h30m, from 10us to 168h
                          rule: "self.matches('^(([0-9]{1,6}([.][0-9]{1,9})?)(ns|us|\xB5s|ms|s|m|h)){1,3}$') && duration(self)\
                            \ >= duration('10us') && duration(self) <= duration('168h')"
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
                        x-kubernetes-validations:
                        - message: must be a duration with a unit, such as 2s or 1h30m, from 10us to 168h
                          rule: "self.matches('^(([0-9]{1,6}([.][0-9]{1,9})?)(ns|us|\xB5s|ms|s|m|h)){1,3}$') && duration(self)\
                            \ >= duration('10us') && duration(self) <= duration('168h')"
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
                        x-kubernetes-validations:
                        - message: must be a duration with a unit, such as 2s or 1h30m, from 10us to 168h
                          rule: "self.matches('^(([0-9]{1,6}([.][0-9]{1,9})?)(ns|us|\xB5s|ms|s|m|h)){1,3}$') && duration(self)\
                            \ >= duration('10us') && duration(self) <= duration('168h')"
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
                        x-kubernetes-validations:
                        - message: must be a duration with a unit, such as 2s or 1h30m, from 10us to 168h
                          rule: "self.matches('^(([0-9]{1,6}([.][0-9]{1,9})?)(ns|us|\xB5s|ms|s|m|h)){1,3}$') && duration(self)\
                            \ >= duration('10us') && duration(self) <= duration('168h')"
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
                      x-kubernetes-validations:
                      - message: must be a metric's name, with no labels
                        rule: self.matches('^[a-zA-Z_:][a-zA-Z0-9_:]*$')
                    port:
                      description: The pod's port that serves it.
                      maximum: 65535
                      minimum: 1
                      type: integer
                    path:
                      description: Where it is served.
                      maxLength: 200
                      type: string
                      x-kubernetes-validations:
                      - message: must be a path such as /metrics
                        rule: self.matches('^/[!-~]*$')
                      default: /metrics
                    labels:
                      additionalProperties:
                        maxLength: 128
                        minLength: 1
                        type: string
                      description: Only series with these labels count. They are summed.
                      maxProperties: 8
                      type: object
                    unit:
                      description: The unit of its buckets. Left at seconds, it follows a name that ends in another unit.
                      enum:
                      - nanoseconds
                      - microseconds
                      - milliseconds
                      - seconds
                      - minutes
                      - hours
                      type: string
                      default: seconds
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
                    x-kubernetes-validations:
                    - message: must be a percentage from 100% to 1000%
                      rule: self.matches('^[0-9]{1,4}([.][0-9]{1,2})?%$') && double(self.replace('%', '')) >= 100.0 && double(self.replace('%',
                        '')) <= 1000.0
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
                description: Under Yield, the default, a statement of an oltp or vector session is olap from when it has used
                  more CPU than its class's SLO until it ends, and slow statements whose class has an SLO run in order. In
                  clickhouse they are only ordered. milvus and generic have none.
              shortSlices:
                description: Whether oltp and vector threads get short time slices while other work makes them wait, and idle
                  threads long ones. True by default. These take Linux 6.12 and 6.17.
                type: boolean
              requestPerThread:
                description: 'For a generic pod whose threads each serve one request at a time: measure its latency.'
                type: boolean
              rollout:
                description: Steers its rollout. The steps and the analysis are the policy's.
                properties:
                  paused:
                    description: Holds the rollout at its step. Analysis goes on, and may still roll back.
                    type: boolean
                  promote:
                    maxLength: 21
                    type: string
                    x-kubernetes-validations:
                    - message: must be a revision from status, or REVISION/N
                      rule: self.matches('^[a-z0-9]{1,16}(/[1-9][0-9]{0,3})?$')
                    description: Passes one pause of this candidate. REVISION/2 passes the next.
                  rollbackTo:
                    maxLength: 21
                    type: string
                    x-kubernetes-validations:
                    - message: must be a revision from status, or REVISION/N
                      rule: self.matches('^[a-z0-9]{1,16}(/[1-9][0-9]{0,3})?$')
                    description: Puts this revision from the history in force everywhere, once. kernel means none at all.
                  retry:
                    maxLength: 21
                    type: string
                    x-kubernetes-validations:
                    - message: must be a revision from status, or REVISION/N
                      rule: self.matches('^[a-z0-9]{1,16}(/[1-9][0-9]{0,3})?$')
                    description: Starts this rolled-back revision again from its first step, once.
                type: object
            required:
            - podSelector
            - engine
            - class
            type: object
            x-kubernetes-validations:
            - message: rules can match tags only for the engines postgresql and mysql
              rule: self.engine in ['postgresql', 'mysql'] || !has(self.rules) || self.rules.all(r, !has(r.tags))
            - message: 'milvus and generic have no sessions: rules can match only threadName and processName'
              rule: '!(self.engine in [''milvus'', ''generic'']) || !has(self.rules) || self.rules.all(r, !has(r.user) &&
                !has(r.database) && !has(r.application) && !has(r.cpuTimeOver) && !has(r.queryId))'
            - message: 'requestPerThread is only for the engine generic: the others measure their own latency'
              rule: self.engine == 'generic' || !has(self.requestPerThread) || !self.requestPerThread
            - message: latency has two histograms for one class
              rule: '!has(self.latency) || self.latency.all(a, self.latency.exists_one(b, a.class == b.class))'
          status:
            description: What the operator last saw and did.
            properties:
              observedGeneration:
                type: integer
                description: The generation of the spec that this describes.
              phase:
                enum:
                - Shadowing
                - Progressing
                - Paused
                - Healthy
                - RolledBack
                - Disabled
                type: string
                description: The state in one word.
              message:
                description: What is happening, or what is being waited for.
                type: string
              stableRevision:
                type: string
                description: The revision that was last promoted.
              candidateRevision:
                type: string
                description: The spec's revision, while it is not the stable one.
              exclusionsRevision:
                type: string
                description: The stable revision, with the entries in Shadow or Disabled that keep pods from it. It becomes
                  stable if one of those lets its pods go, so that a rollout comes first.
              progress:
                description: Where the candidate is in its steps.
                properties:
                  trial:
                    description: Names this attempt.
                    type: string
                  step:
                    description: Counted from 0.
                    type: integer
                  steps:
                    description: How many there are.
                    type: integer
                  plan:
                    description: A hash of the steps. When they change, the rollout starts again.
                    type: string
                  stepStartedAt:
                    description: When this step began.
                    format: date-time
                    type: string
                  exposedSince:
                    format: date-time
                    type: string
                    description: When nodes were first given the candidate in the latest step that is not a pause.
                  judged:
                    description: The work that earlier steps have passed, each as its entry, role and class.
                    items:
                      type: string
                    type: array
                required:
                - trial
                - step
                - steps
                - plan
                - stepStartedAt
                type: object
              analysis:
                description: The latest judgement of a canary.
                properties:
                  verdict:
                    description: Failed if any finding is. Passed only if all are, on all the work, with no data missing.
                    enum:
                    - Failed
                    - Inconclusive
                    - Passed
                    type: string
                  reason:
                    description: NoHarm, Harm, Collecting, Undecided, NoTraffic or NoData.
                    type: string
                  message:
                    description: Why.
                    type: string
                  design:
                    enum:
                    - Switchback
                    - Controls
                    type: string
                    description: 'Switchback: canary nodes alternate between the revisions. Controls appears only in a status
                      that an earlier release wrote.'
                  time:
                    description: When this was judged.
                    format: date-time
                    type: string
                  findings:
                    description: The worst first.
                    items:
                      description: What one measure says about the candidate. Shares are fractions, and lag is in seconds.
                      properties:
                        metric:
                          enum:
                          - SloViolations
                          - RunQueueWait
                          - Starvation
                          - ReplicationLag
                          - Restarts
                          - FailedProbes
                          - Prometheus
                          type: string
                          description: What was measured.
                        database:
                          type: string
                          description: The entry.
                        role:
                          type: string
                          description: primary, replica or job.
                        class:
                          description: The class.
                          enum:
                          - oltp
                          - vector
                          - olap
                          - background
                          type: string
                        verdict:
                          description: Passed once the interval excludes the margin of harm.
                          enum:
                          - Failed
                          - Inconclusive
                          - Passed
                          type: string
                        stable:
                          type: number
                          description: The measure under the stable revision.
                        effect:
                          type: number
                          description: What the candidate is estimated to add to it. Above 0 is harm.
                        low:
                          type: number
                          description: The lower end of the effect's interval.
                        high:
                          type: number
                          description: The upper end of the effect's interval.
                        margin:
                          type: number
                          description: The effect that has to be ruled out.
                        message:
                          description: The same in words.
                          type: string
                      required:
                      - metric
                      - verdict
                      - message
                      type: object
                    maxItems: 16
                    type: array
                  judged:
                    description: The work that has passed in this step, each as its entry, role and class.
                    items:
                      type: string
                    type: array
                  ledger:
                    description: The sums behind the findings, packed, from which the operator carries on.
                    type: string
                required:
                - verdict
                - reason
                - message
                - design
                - time
                type: object
              shadow:
                description: What the revision in shadow has decided, over all nodes.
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
              nodes:
                description: The nodes that the policy selects.
                properties:
                  governed:
                    description: Those that it governs.
                    type: integer
                  ready:
                    description: Those whose agent is reporting, and runs the revisions that it was given.
                    type: integer
                  canary:
                    description: Those that were given the candidate as a canary.
                    type: integer
                  conflicting:
                    description: Those that another policy governs.
                    type: integer
                type: object
              databases:
                description: Each entry's pods.
                items:
                  description: One entry, over all nodes that are reporting.
                  properties:
                    name:
                      description: The entry's name.
                      type: string
                    pods:
                      description: How many pods it selects.
                      type: integer
                    enforced:
                      description: How many of them are under Enforce.
                      type: integer
                  required:
                  - name
                  type: object
                type: array
              teams:
                description: The pods of all the ScheduledDatabases that it admits.
                properties:
                  name:
                    description: The entry's name.
                    type: string
                  pods:
                    description: How many pods it selects.
                    type: integer
                  enforced:
                    description: How many of them are under Enforce.
                    type: integer
                required:
                - name
                type: object
              problems:
                description: One example of each kind of problem that agents report.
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
              warnings:
                description: 'What holds nothing up: rules that match nothing, and nodes that lack a capability.'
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
              conditions:
                description: For kubectl wait.
                items:
                  description: One aspect of the policy's state, for kubectl wait.
                  properties:
                    type:
                      description: Ready, Healthy, Progressing, Paused, RolledBack, Degraded, Conflict or Stopped.
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      type: string
                    reason:
                      description: One CamelCase word.
                      type: string
                    message:
                      description: The cause, and the cure where there is one.
                      type: string
                    lastTransitionTime:
                      description: When the status last changed.
                      format: date-time
                      type: string
                    observedGeneration:
                      description: The generation that it describes.
                      type: integer
                  required:
                  - type
                  - status
                  - reason
                  - lastTransitionTime
                  type: object
                type: array
              history:
                description: The latest revisions, newest first.
                items:
                  description: How a revision's last rollout ended.
                  properties:
                    revision:
                      description: Its name.
                      type: string
                    outcome:
                      enum:
                      - Promoted
                      - RolledBack
                      type: string
                      description: A revision that was rolled back is not tried again until retry names it.
                    time:
                      description: When.
                      format: date-time
                      type: string
                    message:
                      description: Why.
                      type: string
                  required:
                  - revision
                  - outcome
                  - time
                  type: object
                maxItems: 10
                type: array
              handled:
                description: The requests in spec.rollout that have been acted on, and will not be again.
                properties:
                  promote:
                    type: string
                    description: The last promote.
                  rollbackTo:
                    type: string
                    description: The last rollbackTo.
                  retry:
                    type: string
                    description: The last retry.
                type: object
              policy:
                type: string
                description: The SchedulingPolicy that admits it.
              records:
                description: The revisions that the other fields name.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
            type: object
        required:
        - spec
        type: object
        x-kubernetes-validations:
        - message: metadata.name may have at most 63 characters, and no dot
          rule: size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')
