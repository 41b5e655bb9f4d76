# RBAC can only grant the right to patch a whole Lease. This confines agents to what a holder writes.
# All of them act as one account, so it cannot tell the holder of a slot from another node.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bootc-rollout-agent
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: bootc-rollout}
    resourceRules:
      - {apiGroups: [coordination.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [leases]}
  matchConditions:
    - name: agent
      expression: >-
        request.userInfo.username == 'system:serviceaccount:bootc-rollout:agent' ||
        'system:nodes' in request.userInfo.groups
  variables:
    - {name: new, expression: "object.metadata.?annotations.orValue({})"}
    - {name: old, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: holder, expression: "object.spec.?holderIdentity.orValue('')"}
    - {name: oldHolder, expression: "oldObject.spec.?holderIdentity.orValue('')"}
    - name: own
      expression: >-
        ['bootc-rollout.dev/holder-uid', 'bootc-rollout.dev/committed', 'bootc-rollout.dev/degraded',
         'bootc-rollout.dev/degraded-after-retry', 'bootc-rollout.dev/spent-by', 'bootc-rollout.dev/reoffered',
         'bootc-rollout.dev/refusal', 'bootc-rollout.dev/fence']
  validations:
    - message: an agent may not change the owner, the labels or the finalizers of a slot
      reason: Forbidden
      expression: >-
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?finalizers.orValue([]).filter(it, it != 'bootc-rollout.dev/held') ==
          oldObject.metadata.?finalizers.orValue([]).filter(it, it != 'bootc-rollout.dev/held') &&
        (variables.holder == '' ||
          'bootc-rollout.dev/held' in object.metadata.?finalizers.orValue([]) ||
          !('bootc-rollout.dev/held' in oldObject.metadata.?finalizers.orValue([])))
    # A release marks a ticket as used. Each write also drops a revision or a zone that cannot be read.
    - message: an agent may not change the revision, the terms or the coordinator's marks of a slot
      reason: Forbidden
      expression: >-
        variables.new.all(key, key in variables.own || (key in variables.old ?
          variables.new[key] == variables.old[key] :
          key == 'bootc-rollout.dev/withdrawn' && variables.holder == '' &&
            'bootc-rollout.dev/single-use' in variables.old)) &&
        variables.old.all(key, key in variables.new || key in variables.own ||
          key in ['bootc-rollout.dev/clock', 'bootc-rollout.dev/interrupted', 'bootc-rollout.dev/fails-elsewhere',
                  'bootc-rollout.dev/release'] ||
          (key == 'bootc-rollout.dev/only-zone' && !variables.old[key].contains('=')) ||
          (key == 'bootc-rollout.dev/revision' && !variables.old[key].matches('^(none|sha256:[0-9a-f]{64})([+]|$)')))
    - message: an agent may not put one holder in the place of another
      reason: Forbidden
      expression: >-
        variables.holder == '' || variables.oldHolder == '' || (variables.holder == variables.oldHolder &&
          variables.new[?'bootc-rollout.dev/holder-uid'] == variables.old[?'bootc-rollout.dev/holder-uid'])
    - message: a ticket is for the node that it names, and ends with its turn
      reason: Forbidden
      expression: >-
        !('bootc-rollout.dev/single-use' in variables.old) || variables.holder == variables.oldHolder ||
        (variables.holder == '' ? 'bootc-rollout.dev/withdrawn' in variables.new :
          !('bootc-rollout.dev/withdrawn' in variables.old) &&
            variables.old[?'bootc-rollout.dev/only-node'].orValue(variables.holder) == variables.holder)
    - message: an agent may change no other part of a slot's spec than its holder
      reason: Forbidden
      expression: >-
        [dyn(object.spec), dyn(oldObject.spec)].all(one, one.all(key, key == 'holderIdentity' ||
          [dyn(object.spec), dyn(oldObject.spec)].all(other, key in other && other[key] == one[key])))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bootc-rollout-agent
spec:
  policyName: bootc-rollout-agent
  validationActions: [Deny]
