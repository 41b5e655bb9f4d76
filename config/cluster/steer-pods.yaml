# For `rollout.steerPods`, and for nodes that register with the taint bootc-rollout.dev/new.
# It is not in kustomization.yaml: apply it yourself, or set `steerPods` in the chart.
# RBAC can only grant the right to patch a whole Node, so the policy confines that to the two taints.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bootc-rollout-steer-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: coordinator
      expression: request.userInfo.username == 'system:serviceaccount:bootc-rollout-system:coordinator'
  variables:
    - name: nodes
      expression: "[dyn(object), dyn(oldObject)]"
    - name: otherTaints
      expression: >-
        variables.nodes.map(node, node.spec.?taints.orValue([]).filter(taint,
          taint.key != 'bootc-rollout.dev/pending' || taint.effect != 'PreferNoSchedule'))
    - name: taintsOnceLifted
      expression: variables.otherTaints[1].filter(taint, taint.key != 'bootc-rollout.dev/new')
  validations:
    - message: the coordinator may change only the taint bootc-rollout.dev/pending:PreferNoSchedule, and lift bootc-rollout.dev/new
      reason: Forbidden
      expression: >-
        (variables.otherTaints[0] == variables.otherTaints[1] || variables.otherTaints[0] == variables.taintsOnceLifted) &&
        ['metadata', 'spec'].all(part, variables.nodes.all(one, one[part].all(key,
          key in ['taints', 'managedFields'] ||
          variables.nodes.all(other, key in other[part] && other[part][key] == one[part][key]))))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bootc-rollout-steer-pods
spec:
  policyName: bootc-rollout-steer-pods
  validationActions: [Deny]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: bootc-rollout-steer-pods
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: bootc-rollout-steer-pods
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: bootc-rollout-steer-pods}
subjects:
  - {kind: ServiceAccount, name: coordinator, namespace: bootc-rollout-system}
