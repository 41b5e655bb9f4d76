# All agents act as one ServiceAccount. Without these levels of their own, thousands of them would share a queue with the
# coordinator and every other controller. Only a node that takes or holds a slot writes, and that waits behind no read.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: bootc-rollout-writes
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 20
    lendablePercent: 50
    limitResponse: {type: Queue, queuing: {queues: 1, handSize: 1, queueLengthLimit: 500}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata:
  name: bootc-rollout-reads
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 10
    lendablePercent: 50
    limitResponse: {type: Queue, queuing: {queues: 1, handSize: 1, queueLengthLimit: 500}}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: bootc-rollout-writes
spec:
  matchingPrecedence: 8000
  priorityLevelConfiguration: {name: bootc-rollout-writes}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: agent, namespace: bootc-rollout}}
      resourceRules:
        - {verbs: [patch], apiGroups: [coordination.k8s.io], resources: [leases], namespaces: [bootc-rollout]}
---
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: bootc-rollout-reads
spec:
  matchingPrecedence: 8001
  priorityLevelConfiguration: {name: bootc-rollout-reads}
  rules:
    - subjects:
        - {kind: ServiceAccount, serviceAccount: {name: agent, namespace: bootc-rollout}}
      resourceRules:
        - {verbs: ["*"], apiGroups: ["*"], resources: ["*"], namespaces: ["*"], clusterScope: true}
