# Generated from api/src/crd by `make generate`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: rolloutpools.bootc-rollout.dev
spec:
  group: bootc-rollout.dev
  names:
    kind: RolloutPool
    plural: rolloutpools
    singular: rolloutpool
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.nodeCount
      name: Nodes
      type: integer
    - jsonPath: .status.updatedCount
      name: Updated
      type: integer
    - jsonPath: .status.updatingCount
      name: Updating
      type: integer
    - jsonPath: .status.degradedCount
      name: Degraded
      type: integer
    - jsonPath: .status.conditions[?(@.type=="UpToDate")].reason
      name: State
      type: string
    - jsonPath: .status.conditions[?(@.type=="Degraded")].reason
      name: Health
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.targetDigest
      name: Target
      priority: 1
      type: string
    - jsonPath: .status.conditions[?(@.type=="UpToDate")].message
      name: Message
      priority: 1
      type: string
    - jsonPath: .status.imageVersion
      name: Version
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Why
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A set of nodes that move to a bootc image a few at a time.
        properties:
          spec:
            description: Which nodes run which image, and how carefully they move to it.
            properties:
              disruption:
                default:
                  rebootPolicy: RebootOnly
                description: How a node reboots.
                properties:
                  rebootPolicy:
                    default: RebootOnly
                    description: "`AllowSoftReboot` restarts only userspace when the new image has the same kernel."
                    enum:
                    - RebootOnly
                    - AllowSoftReboot
                    type: string
                type: object
              drain:
                default:
                  emptyDirPods: Evict
                  excludeFromLoadBalancers: false
                  policy: Evict
                  timeout: 30m
                  unmanagedPods: Block
                description: How a node is emptied before it reboots.
                properties:
                  emptyDirPods:
                    default: Evict
                    description: >-
                      With `Block`, a pod that has an emptyDir volume keeps its node from taking a
                      slot.
                    enum:
                    - Evict
                    - Block
                    type: string
                  excludeFromLoadBalancers:
                    default: false
                    description: Takes the node out of external load balancers while it is cordoned.
                    type: boolean
                  policy:
                    default: Evict
                    description: "`None` cordons the node but evicts nothing, for one-node clusters."
                    enum:
                    - Evict
                    - None
                    type: string
                  skipPodSelectors:
                    description: Pods that stay on the node through the reboot.
                    items:
                      description: >-
                        A label selector is a label query over a set of resources. The result of
                        matchLabels and matchExpressions are ANDed. An empty label selector matches all
                        objects. A null label selector matches no objects.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                maxItems: 10000
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          maxItems: 128
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          minProperties: 1
                          type: object
                      type: object
                    maxItems: 128
                    type: array
                  timeout:
                    default: 30m
                    description: After this long the node uncordons, gives its slot back and tries again later.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m; a day is 24h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$')
                  unmanagedPods:
                    default: Block
                    description: >-
                      With `Block`, a pod that has no controller keeps its node from taking a slot.
                      `Evict` deletes it for good.
                    enum:
                    - Evict
                    - Block
                    type: string
                  waitForPodSelectors:
                    description: "Pods that are not evicted: the cordoned node waits for them to finish."
                    items:
                      description: >-
                        A label selector is a label query over a set of resources. The result of
                        matchLabels and matchExpressions are ANDed. An empty label selector matches all
                        objects. A null label selector matches no objects.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                maxItems: 10000
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          maxItems: 128
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          minProperties: 1
                          type: object
                      type: object
                    maxItems: 128
                    type: array
                type: object
              health:
                default:
                  failurePolicy: Rollback
                  rebootTimeout: 30m
                  soak: 30s
                  timeout: 10m
                description: What a node must show after it reboots.
                properties:
                  conditions:
                    description: Node conditions that must have the given status.
                    items:
                      properties:
                        status:
                          description: "`\"True\"` or `\"False\"`, in quotes."
                          enum:
                          - "True"
                          - "False"
                          type: string
                        type:
                          description: The condition's type, such as `GpuHealthy`.
                          type: string
                      required:
                      - status
                      - type
                      type: object
                    maxItems: 128
                    type: array
                  failurePolicy:
                    default: Rollback
                    description: "`Rollback` boots the previous image again. `Hold` stays on the new image, cordoned."
                    enum:
                    - Rollback
                    - Hold
                    type: string
                  ignorePodSelectors:
                    description: Pods that say nothing about an image, in Verify or afterwards.
                    items:
                      description: >-
                        A label selector is a label query over a set of resources. The result of
                        matchLabels and matchExpressions are ANDed. An empty label selector matches all
                        objects. A null label selector matches no objects.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                maxItems: 10000
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          maxItems: 128
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          minProperties: 1
                          type: object
                      type: object
                    maxItems: 128
                    type: array
                  rebootTimeout:
                    default: 30m
                    description: The time allowed from the commit to the first report of the new boot.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m; a day is 24h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$')
                  soak:
                    default: 30s
                    description: How long the node must stay healthy, uncordoned, before it releases its slot.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m; a day is 24h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$')
                  timeout:
                    default: 10m
                    description: >-
                      The time allowed from the boot until the node is healthy, and for a doubt to
                      pass by itself.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m; a day is 24h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$')
                  units:
                    description: systemd units that must be active, such as `kubelet.service`.
                    items:
                      type: string
                    maxItems: 128
                    type: array
                type: object
              image:
                description: The image to run. Without one, the pool only coordinates reboots.
                nullable: true
                properties:
                  inspect:
                    description: >-
                      Unless this is false, a node takes no slot for an image that lacks the agent or
                      bootc, or does not fit in /boot.
                    nullable: true
                    type: boolean
                  minAge:
                    description: >-
                      A digest is taken only this long after the coordinator first saw it under the
                      tag.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m; a day is 24h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$')
                  pollInterval:
                    default: 5m
                    description: How often the registry is asked where the tag points.
                    maxLength: 32
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m; a day is 24h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$')
                  ref:
                    description: The image, by tag, digest or both. A digest needs no look-up in the registry.
                    maxLength: 512
                    type: string
                    x-kubernetes-validations:
                    - message: >-
                        must be registry.example.com/os:TAG or registry.example.com/os@sha256:DIGEST
                        (64 hex digits)
                      rule: self.matches('^[^@ ]+(@sha256:[0-9a-f]{64})?$')
                  signaturePolicy:
                    default: HostDefault
                    description: >-
                      With `Required`, bootc refuses to pull unless the host's policy rejects images
                      by default.
                    enum:
                    - HostDefault
                    - Required
                    type: string
                  stagingSpread:
                    description: >-
                      Each node starts its download at a random moment within this time. The default
                      is 1s per member.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m; a day is 24h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$')
                  tagPolicy:
                    default: Pin
                    description: "`Pin` resolves a tag once for each value of `ref`. `Follow` rolls out whenever the tag moves."
                    enum:
                    - Pin
                    - Follow
                    type: string
                required:
                - ref
                type: object
              nodeSelector:
                description: The nodes of this pool. `{}` selects every node.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          maxItems: 10000
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    maxItems: 128
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    minProperties: 1
                    type: object
                type: object
              operation:
                description: Work that each member does once, on a drained node.
                nullable: true
                properties:
                  id:
                    description: Each new id runs the operation once on the Nodes that exist by then.
                    type: string
                  reboot:
                    default: false
                    description: Whether to reboot afterwards.
                    type: boolean
                  unit:
                    description: A systemd unit to run. The host must list it in `allowed_operations`.
                    nullable: true
                    type: string
                required:
                - id
                type: object
              pullSecretRef:
                description: >-
                  A `kubernetes.io/dockerconfigjson` Secret in the namespace bootc-rollout. Every
                  node can read it.
                nullable: true
                properties:
                  name:
                    description: The Secret's name.
                    type: string
                required:
                - name
                type: object
              rollout:
                default:
                  failureThreshold: 2
                  maxUnavailable: 1
                  notReadyNodes: Count
                  paused: false
                description: How many nodes move at once, and when to stop.
                properties:
                  blockingPodSelectors:
                    description: A node takes no slot while such a pod runs on it.
                    items:
                      description: >-
                        A label selector is a label query over a set of resources. The result of
                        matchLabels and matchExpressions are ANDed. An empty label selector matches all
                        objects. A null label selector matches no objects.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                maxItems: 10000
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          maxItems: 128
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          minProperties: 1
                          type: object
                      type: object
                    maxItems: 128
                    type: array
                  dependsOn:
                    description: Pools that must be `Ready` before this one reboots a node.
                    items:
                      properties:
                        name:
                          description: The other pool.
                          type: string
                        sameImage:
                          default: false
                          description: Whether it must also have the same target digest as this one.
                          type: boolean
                        soak:
                          description: For how long it must have been `Ready`.
                          maxLength: 32
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 90s, 10m or 1h30m; a day is 24h
                            rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$')
                      required:
                      - name
                      type: object
                    maxItems: 128
                    type: array
                  failureRate:
                    description: "A second condition of the halt: the failed nodes are at least this share of those that had a turn, as `2%`."
                    maxLength: 16
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a percentage up to 100%, such as 2% or 0.5%
                      rule: self.matches('^(100|[1-9]?[0-9]([.][0-9]{1,4})?)%$')
                  failureThreshold:
                    default: 2
                    description: The rollout halts when this many nodes have failed on the image.
                    format: int32
                    minimum: 1.0
                    type: integer
                  freezes:
                    description: Whole days on which no reboot starts.
                    items:
                      properties:
                        from:
                          description: The first day, such as `2027-12-20`.
                          format: date
                          type: string
                        timeZone:
                          default: UTC
                          description: An IANA name, such as `Europe/Berlin`.
                          type: string
                        until:
                          description: The last day.
                          format: date
                          type: string
                      required:
                      - from
                      - until
                      type: object
                      x-kubernetes-validations:
                      - fieldPath: .until
                        message: must not be before from
                        rule: self.from <= self.until
                    maxItems: 128
                    type: array
                  gates:
                    description: No slot is offered while a gate's query returns a series, or cannot be answered.
                    items:
                      properties:
                        failAfter:
                          description: >-
                            Halts the rollout if the gate was open at its start, and returns a series for
                            this long once a node is updated.
                          maxLength: 32
                          nullable: true
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 90s, 10m or 1h30m; a day is 24h
                            rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$')
                        name:
                          description: What the status calls this gate.
                          type: string
                        prometheus:
                          description: The query, and where to send it.
                          properties:
                            query:
                              description: An instant query. The gate is open while it returns no series.
                              type: string
                            secretRef:
                              description: >-
                                A Secret in bootc-rollout-system, with any of `token`, `username`, `password`,
                                `ca.crt` and `header.NAME`.
                              nullable: true
                              properties:
                                name:
                                  description: The Secret's name.
                                  type: string
                              required:
                              - name
                              type: object
                            url:
                              description: The server, without `/api/v1`.
                              type: string
                          required:
                          - query
                          - url
                          type: object
                      required:
                      - name
                      - prometheus
                      type: object
                    maxItems: 128
                    type: array
                  maxUnavailable:
                    default: 1
                    description: "How many nodes may be out at once: a number, or a percentage that is rounded up. 0 offers no slot."
                    nullable: true
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - message: must be a number from 0 without quotes, or a percentage up to 100%
                      rule: "type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')"
                  notReadyNodes:
                    default: Count
                    description: >-
                      With `Count`, each member that is NotReady, or that someone else has cordoned,
                      uses up a slot.
                    enum:
                    - Ignore
                    - Count
                    type: string
                  onHalt:
                    description: >-
                      Once the image has stopped the pool, `Undo` takes every node back to the last
                      good image. The default, `Stay`, takes back only those that it harms.
                    enum:
                    - Stay
                    - Undo
                    - null
                    nullable: true
                    type: string
                  order:
                    description: >-
                      Groups of nodes that go first, each after the one before. The rest follow the
                      last.
                    items:
                      description: >-
                        A label selector is a label query over a set of resources. The result of
                        matchLabels and matchExpressions are ANDed. An empty label selector matches all
                        objects. A null label selector matches no objects.
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                maxItems: 10000
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          maxItems: 128
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          minProperties: 1
                          type: object
                      type: object
                    maxItems: 128
                    type: array
                  paused:
                    default: false
                    description: Starts no more reboots. Downloads go on.
                    type: boolean
                  probation:
                    description: >-
                      For how long a node and its pods are watched after it has released its slot.
                      The default is 10m; 0s is off.
                    maxLength: 32
                    nullable: true
                    type: string
                    x-kubernetes-validations:
                    - message: must be a duration such as 90s, 10m or 1h30m; a day is 24h
                      rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$')
                  sharedLimit:
                    description: One limit for all the pools that name it, beside the `maxUnavailable` of each.
                    nullable: true
                    properties:
                      maxUnavailable:
                        description: >-
                          How many nodes of those pools may be out at once. The smallest value that any
                          of them gives counts.
                        format: uint16
                        maximum: 65535.0
                        minimum: 0.0
                        type: integer
                      name:
                        description: Pools with the same name here share the limit.
                        type: string
                    required:
                    - maxUnavailable
                    - name
                    type: object
                  steerPods:
                    description: >-
                      Taints the members that are still to reboot, so that an evicted pod moves only
                      once. The default is false.
                    nullable: true
                    type: boolean
                  steps:
                    description: "Canaries: the rollout stops at each step until its nodes have stayed healthy. The rest follow the last."
                    items:
                      properties:
                        approval:
                          description: >-
                            Whether the next step also waits for `kubectl bootc-rollout approve`. The
                            default is false.
                          nullable: true
                          type: boolean
                        pause:
                          default: 0s
                          description: How long those nodes must stay healthy before the next step opens.
                          maxLength: 32
                          type: string
                          x-kubernetes-validations:
                          - message: must be a duration such as 90s, 10m or 1h30m; a day is 24h
                            rule: self.matches('^([0-9]+([.][0-9]+)?(h|m|s|ms))+$')
                        updatedNodes:
                          description: "How many nodes have had their turn by the end of this step: a number, or a percentage that is rounded up."
                          maxLength: 16
                          minimum: 1.0
                          pattern: ^0*(100|[1-9][0-9]?)%$
                          x-kubernetes-int-or-string: true
                      required:
                      - updatedNodes
                      type: object
                    maxItems: 32
                    type: array
                  topologyKey:
                    description: A Node label. Only nodes with the same value of it are out at one time.
                    nullable: true
                    type: string
                  windows:
                    description: >-
                      Reboots start only while one of these is open. With none, they start at any
                      time.
                    items:
                      properties:
                        days:
                          description: >-
                            The days on which the window opens, such as `Saturday` or `Sat`. The default is
                            every day.
                          items:
                            maxLength: 32
                            type: string
                          maxItems: 128
                          nullable: true
                          type: array
                          x-kubernetes-validations:
                          - message: is empty; leave it out to mean every day
                            rule: size(self) > 0
                          - message: must name each day by itself, as Saturday or Sat
                            rule: >-
                              self.all(day, size(day) > 2 && ['monday', 'tuesday', 'wednesday', 'thursday',
                              'friday', 'saturday', 'sunday'].exists(it, it.startsWith(day.lowerAscii())))
                        end:
                          description: When it shuts, up to `24:00`. A time before `start` is on the next day.
                          maxLength: 16
                          type: string
                          x-kubernetes-validations:
                          - message: must be a time on the 24-hour clock, such as 9:00 or 22:30
                            rule: self.matches('^(([01]?[0-9]|2[0-3]):[0-5][0-9]|24:00)$')
                        start:
                          description: When it opens, such as `22:00`.
                          maxLength: 16
                          type: string
                          x-kubernetes-validations:
                          - message: must be a time on the 24-hour clock, such as 9:00 or 22:30
                            rule: self.matches('^([01]?[0-9]|2[0-3]):[0-5][0-9]$')
                        timeZone:
                          default: UTC
                          description: An IANA name, such as `Europe/Berlin`.
                          type: string
                      required:
                      - end
                      - start
                      type: object
                    maxItems: 128
                    type: array
                type: object
            required:
            - nodeSelector
            type: object
          status:
            default: {}
            description: How far the pool is, and what is wrong.
            nullable: true
            properties:
              actions:
                default: []
                description: >-
                  The last twenty things that people have asked of the pool and its nodes, newest
                  first.
                items:
                  description: Something that a person has asked of the pool, or of one of its nodes.
                  properties:
                    action:
                      description: What was asked for.
                      enum:
                      - Pause
                      - Resume
                      - Approve
                      - CancelApproval
                      - Expedite
                      - CancelExpedite
                      - Undo
                      - CancelUndo
                      - Retry
                      - Reboot
                      - CancelReboot
                      - Hold
                      - Unhold
                      - Exclude
                      - Include
                      - Other
                      type: string
                    at:
                      description: When it was asked for.
                      format: date-time
                      type: string
                    by:
                      description: >-
                        The user, as the API server knew them. Absent if the annotation was set without
                        a signature.
                      nullable: true
                      type: string
                    endedAt:
                      description: "Of a reboot of the pool: when every Ready member had done it."
                      format: date-time
                      nullable: true
                      type: string
                    node:
                      description: The Node, unless it is about the whole pool.
                      nullable: true
                      type: string
                    number:
                      description: Counts the pool's actions, from 1.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    value:
                      description: The value of its annotation.
                      nullable: true
                      type: string
                  required:
                  - action
                  - at
                  - number
                  type: object
                type: array
              availableDigest:
                description: Where the tag points now, if that is not the target.
                nullable: true
                type: string
              conditions:
                description: "`UpToDate` and `Degraded`, and for GitOps tools `Ready`, `Reconciling` and `Stalled`."
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              controlPlaneDownload:
                description: >-
                  The one control-plane node of the cluster that may download now, while one of
                  this pool is not updated. Empty for none.
                nullable: true
                type: string
              degradedCount:
                default: 0
                description: Members with a fault.
                format: int32
                type: integer
              deployedDigest:
                description: The last digest that every member ran.
                nullable: true
                type: string
              endedExpedite:
                description: >-
                  The value of the pool's expedite annotation, once the rollout that it was for
                  has ended.
                nullable: true
                type: string
              excludedCount:
                default: 0
                description: Selected nodes that a person has excluded.
                format: int32
                type: integer
              history:
                default: []
                description: The last ten revisions, newest first.
                items:
                  description: What became of one revision.
                  properties:
                    digest:
                      description: Its image.
                      nullable: true
                      type: string
                    endedAt:
                      description: When it was completed, halted or superseded.
                      format: date-time
                      nullable: true
                      type: string
                    failed:
                      default: []
                      description: The first ten nodes that failed on its image.
                      items:
                        properties:
                          node:
                            description: The Node's name, or `gate/NAME` for a gate that has failed the image.
                            type: string
                          reason:
                            description: The reason of its fault.
                            type: string
                          recovered:
                            default: false
                            description: It is healthy again on another image.
                            type: boolean
                        required:
                        - node
                        - reason
                        type: object
                      type: array
                    imageVersion:
                      description: The version of that image, as the first member to have it read it.
                      nullable: true
                      type: string
                    inDoubt:
                      description: A doubt about its image is open, or was when the pool left it.
                      type: boolean
                    operation:
                      description: The id of its operation.
                      nullable: true
                      type: string
                    outcome:
                      description: "`Completed` means that every Ready member ran it."
                      enum:
                      - InProgress
                      - Completed
                      - Halted
                      - Superseded
                      type: string
                    readySince:
                      description: >-
                        Since when the pool has been `Ready` on it with no fault, or had been when it
                        moved on.
                      format: date-time
                      nullable: true
                      type: string
                    startedAt:
                      description: When it became the target.
                      format: date-time
                      type: string
                  required:
                  - outcome
                  - startedAt
                  type: object
                type: array
              imageVersion:
                description: >-
                  The version of the target image, or the start of its digest until a member has
                  it or if it has none.
                nullable: true
                type: string
              lastGoodDigest:
                description: >-
                  The newest digest, other than that of the spec, that did not halt and that
                  every Ready member ran.
                nullable: true
                type: string
              lookupErrors:
                description: >-
                  What the coordinator was told when it asked outside the pool, if that is in the
                  way.
                nullable: true
                properties:
                  controlPlane:
                    default: []
                    description: The control-plane nodes whose etcd or API server is not well.
                    items:
                      properties:
                        node:
                          description: The Node's name.
                          type: string
                        why:
                          description: What is wrong with it.
                          type: string
                      required:
                      - node
                      - why
                      type: object
                    type: array
                  controlPlanePods:
                    description: Why their pods cannot be looked at.
                    nullable: true
                    type: string
                  gates:
                    default: []
                    description: Why each of the first ten closed gates is closed.
                    items:
                      type: string
                    type: array
                  ledger:
                    description: Why the pool's ledger cannot be written.
                    nullable: true
                    type: string
                  pullSecret:
                    description: Why the pull secret cannot be used.
                    nullable: true
                    type: string
                  tag:
                    description: Why the tag cannot be resolved.
                    nullable: true
                    type: string
                  taints:
                    description: Why pods are not steered.
                    nullable: true
                    type: string
                  workloads:
                    description: Why workloads are not judged.
                    nullable: true
                    type: string
                type: object
              nextImage:
                description: The digest that becomes the target next, once it has reached `image.minAge`.
                nullable: true
                properties:
                  at:
                    description: When it is old enough.
                    format: date-time
                    type: string
                  digest:
                    description: Its digest.
                    type: string
                required:
                - at
                - digest
                type: object
              noShows:
                default: []
                description: The members that have not come for a slot that named them.
                items:
                  type: string
                type: array
              nodeCount:
                default: 0
                description: Members, without the excluded nodes.
                format: int32
                type: integer
              observedGeneration:
                default: 0
                description: The generation of the spec that this status describes.
                format: int64
                type: integer
              observedRetry:
                description: The value of the pool's retry annotation that this status has taken up.
                nullable: true
                type: string
              observedUndo:
                description: The value of the pool's undo annotation that this status has taken up.
                nullable: true
                type: string
              operation:
                description: The current operation.
                nullable: true
                properties:
                  finished:
                    default: false
                    description: Every member has done it.
                    type: boolean
                  id:
                    description: Its id.
                    type: string
                  since:
                    description: When that id appeared. Younger Nodes leave it out.
                    format: date-time
                    type: string
                required:
                - id
                - since
                type: object
              previousDigest:
                description: The digest that every member ran before `deployedDigest`.
                nullable: true
                type: string
              requiredLevel:
                description: >-
                  The level that an agent needs for what is set in this pool. One below it gets
                  no slot.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              resolvedRef:
                description: The tag that `targetDigest` was resolved from.
                nullable: true
                type: string
              standstill:
                description: For how long the rollout has not moved. Absent while it does.
                nullable: true
                properties:
                  earlierSeconds:
                    default: 0
                    description: The total length of the earlier stretches without progress.
                    format: int64
                    type: integer
                  since:
                    description: >-
                      When the present stretch began. Absent during a wait that the spec or a person
                      has asked for.
                    format: date-time
                    nullable: true
                    type: string
                type: object
              startedAt:
                description: When the current revision became the target.
                format: date-time
                nullable: true
                type: string
              steps:
                description: How far the current revision has come through `spec.rollout.steps`.
                nullable: true
                properties:
                  finished:
                    description: Every member has had this revision, so nodes that join later need no steps.
                    type: boolean
                  gone:
                    default: []
                    description: The first hundred nodes that have had a turn, and have left the pool since.
                    items:
                      type: string
                    type: array
                  healthySince:
                    description: Since when the nodes of the current step have all been healthy.
                    format: date-time
                    nullable: true
                    type: string
                  passed:
                    description: How many of the spec's steps it has passed.
                    format: int32
                    type: integer
                  passedSteps:
                    description: Each step that it has passed, as the spec had it then.
                    items:
                      properties:
                        approved:
                          description: Whether a person approved it.
                          type: boolean
                        pauseSeconds:
                          description: Its pause.
                          format: int64
                          type: integer
                        updatedNodes:
                          description: A number, or a percentage.
                          type: string
                      required:
                      - approved
                      - pauseSeconds
                      - updatedNodes
                      type: object
                    nullable: true
                    type: array
                  revision:
                    description: The revision that this is about.
                    type: string
                required:
                - finished
                - passed
                - revision
                type: object
              targetDigest:
                description: The digest that the members are moving to.
                nullable: true
                type: string
              undone:
                description: "Set while `onHalt: Undo` or a person's undo has put another target in the place of the spec's."
                nullable: true
                properties:
                  cause:
                    description: What failed.
                    type: string
                  from:
                    description: The digest that the pool has left. Empty if its tag was not resolved.
                    type: string
                  ref:
                    description: "`spec.image.ref` then. Another one ends the undo."
                    type: string
                  request:
                    description: The pool's undo annotation, if a person asked for this undo.
                    nullable: true
                    type: string
                  retry:
                    description: The pool's retry annotation then. Another value ends the undo.
                    nullable: true
                    type: string
                  since:
                    description: When it began.
                    format: date-time
                    type: string
                  to:
                    description: The last good digest then, which is now the target.
                    type: string
                required:
                - cause
                - from
                - ref
                - since
                - to
                type: object
              updatedCount:
                default: 0
                description: Members that run the target and hold no slot.
                format: int32
                type: integer
              updatingCount:
                default: 0
                description: Members that hold a slot and have no fault.
                format: int32
                type: integer
              verdict:
                description: What is known for and against the target.
                nullable: true
                properties:
                  atLimit:
                    default: false
                    description: The doubts have reached their limit, or the trials that convicted nothing have.
                    type: boolean
                  digest:
                    default: ""
                    description: The image. During an undo, this is the one that the pool has left.
                    type: string
                  doubts:
                    default: []
                    description: The ten weightiest doubts.
                    items:
                      description: Something that is worse than before the rollout, or was.
                      properties:
                        finding:
                          description: What its last trial showed.
                          nullable: true
                          type: string
                        nodes:
                          description: The first ten updated nodes on which it shows, or last did.
                          items:
                            type: string
                          type: array
                        since:
                          description: When it last began to show.
                          format: date-time
                          type: string
                        stage:
                          description: How far it has come.
                          enum:
                          - Inconclusive
                          - Spreading
                          - OnTrial
                          - AwaitingTrial
                          - Failing
                          - Recovering
                          - Retesting
                          - Starting
                          - Proven
                          - Excused
                          - FailsElsewhere
                          - Tolerated
                          - Passed
                          type: string
                        subject:
                          description: What it is about.
                          properties:
                            name:
                              description: A workload, or something of a node such as a unit or a taint.
                              type: string
                            workload:
                              description: For a workload, a number that stands for its controller and its template.
                              format: int64
                              nullable: true
                              type: integer
                          required:
                          - name
                          type: object
                        what:
                          description: What is worse.
                          type: string
                      required:
                      - nodes
                      - since
                      - stage
                      - subject
                      - what
                      type: object
                    type: array
                  judged:
                    default: false
                    description: Every Ready member runs it, and the last probation has ended with no doubt.
                    type: boolean
                  lenders:
                    default: []
                    description: >-
                      The failed nodes that have lent their slots to others that go back. Each still
                      uses one up.
                    items:
                      type: string
                    type: array
                  probationEnds:
                    description: When the last probation ends, once every Ready member runs the image.
                    format: date-time
                    nullable: true
                    type: string
                  starting:
                    default: []
                    description: The first ten workloads whose first pods on the image are starting.
                    items:
                      type: string
                    type: array
                  trial:
                    description: The node that is to go back to the image before, or has.
                    nullable: true
                    properties:
                      node:
                        description: The Node's name.
                        type: string
                      number:
                        description: The node's slot and its result have this number too.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      patienceSeconds:
                        description: How long they may take to get well, once the node is back in service.
                        format: uint32
                        minimum: 0.0
                        type: integer
                      questions:
                        description: What the node watches. The ailing pods of these workloads stay on it.
                        items:
                          properties:
                            convicts:
                              description: If it gets better, the image has failed. Otherwise it has to return first.
                              type: boolean
                            subject:
                              description: What the doubt is about.
                              properties:
                                name:
                                  description: A workload, or something of a node such as a unit or a taint.
                                  type: string
                                workload:
                                  description: For a workload, a number that stands for its controller and its template.
                                  format: int64
                                  nullable: true
                                  type: integer
                              required:
                              - name
                              type: object
                            unscheduled:
                              description: Its pods are on no node, so the question is whether one comes to this one.
                              type: boolean
                            what:
                              description: What was worse.
                              type: string
                          required:
                          - convicts
                          - subject
                          - unscheduled
                          - what
                          type: object
                        type: array
                      since:
                        description: When it was ordered.
                        format: date-time
                        type: string
                      watchSeconds:
                        description: For how long they then have to stay well.
                        format: uint32
                        minimum: 0.0
                        type: integer
                    required:
                    - node
                    - number
                    - patienceSeconds
                    - questions
                    - since
                    - watchSeconds
                    type: object
                  workloads:
                    default: 0
                    description: The workloads on the pool's nodes that are compared with how they stood before.
                    format: int32
                    type: integer
                  workloadsSeen:
                    default: 0
                    description: Those of them that have been seen working on the image.
                    format: int32
                    type: integer
                type: object
            type: object
        required:
        - spec
        title: RolloutPool
        type: object
        x-kubernetes-validations:
        - message: a pool's name has at most 63 characters
          rule: size(self.metadata.name) <= 63
    served: true
    storage: true
    subresources:
      status: {}
