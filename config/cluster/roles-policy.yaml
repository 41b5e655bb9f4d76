# Confines whoever may `steer` a pool or a Node, and may not `update` it, to the annotations that steer.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bootc-rollout-operator
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [bootc-rollout.dev], apiVersions: ["*"], operations: [UPDATE], resources: [rolloutpools]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: operator
      expression: >-
        !request.userInfo.username.startsWith('system:node:') &&
        authorizer.requestResource.check('steer').allowed() && !authorizer.requestResource.check('update').allowed()
  variables:
    - {name: objects, expression: "[dyn(object), dyn(oldObject)]"}
    - {name: new, expression: "object.metadata.?annotations.orValue({})"}
    - {name: old, expression: "oldObject.metadata.?annotations.orValue({})"}
    - name: changed
      expression: >-
        variables.new.filter(key, !(key in variables.old) || variables.old[key] != variables.new[key]) +
        variables.old.filter(key, !(key in variables.new))
    # Each annotation that steers, and the one that signs it.
    - name: levers
      expression: >-
        request.resource.resource == 'nodes' ? {
          'hold.bootc-rollout.dev/manual': 'by.bootc-rollout.dev/hold',
          'bootc-rollout.dev/retry': 'by.bootc-rollout.dev/retry',
          'bootc-rollout.dev/reboot': 'by.bootc-rollout.dev/reboot'
        } : {
          'bootc-rollout.dev/paused': 'by.bootc-rollout.dev/paused',
          'bootc-rollout.dev/approve': 'by.bootc-rollout.dev/approve',
          'bootc-rollout.dev/expedite': 'by.bootc-rollout.dev/expedite',
          'bootc-rollout.dev/undo': 'by.bootc-rollout.dev/undo',
          'bootc-rollout.dev/retry': 'by.bootc-rollout.dev/retry',
          'bootc-rollout.dev/reboot': 'by.bootc-rollout.dev/reboot'
        }
    - name: imagesThatRan
      expression: >-
        dyn(oldObject).?status.?history.orValue([]).filter(entry, entry.outcome == 'Completed' && has(entry.digest))
          .map(entry, entry.digest) +
        ['lastGoodDigest', 'deployedDigest', 'previousDigest'].filter(field, field in dyn(oldObject).status)
          .map(field, dyn(oldObject).status[field])
  validations:
    - message: an operator may change no spec, label or other field; steer with `kubectl bootc-rollout`
      reason: Forbidden
      expression: >-
        ['metadata', 'spec'].all(part, variables.objects.all(one, one[part].all(key,
          key in ['annotations', 'managedFields'] ||
          variables.objects.all(other, key in other[part] && other[part][key] == one[part][key]))))
    - message: an operator may only pause, approve, hold, expedite, reboot, retry and undo
      reason: Forbidden
      expression: >-
        variables.changed.all(key, key in variables.levers ||
          (key in variables.new && variables.levers.exists(lever, variables.levers[lever] == key)))
    # All annotations of an object share 256 KiB.
    - message: an operator may write at most 1024 characters in an annotation
      reason: Forbidden
      expression: variables.changed.all(key, size(variables.new[?key].orValue('')) <= 1024)
    # A retry takes an undo away in the same write.
    - message: an operator must sign each action, as `kubectl bootc-rollout` does
      reason: Forbidden
      expression: >-
        variables.levers.all(key, !(key in variables.changed) || variables.levers[key] in variables.changed ||
          (key == 'bootc-rollout.dev/undo' && !(key in variables.new) && 'bootc-rollout.dev/retry' in variables.changed))
    - message: an operator may go back only to an image that the whole pool has run
      reason: Forbidden
      expression: >-
        !('bootc-rollout.dev/undo' in variables.changed && 'bootc-rollout.dev/undo' in variables.new) ||
        variables.imagesThatRan.exists(digest, variables.new['bootc-rollout.dev/undo'].startsWith(string(digest) + ' '))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bootc-rollout-operator
spec:
  policyName: bootc-rollout-operator
  validationActions: [Deny]
---
# Nobody signs in another's name, whatever their role. A new object is not checked, so that a backup can be restored.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: bootc-rollout-signatures
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [bootc-rollout.dev], apiVersions: ["*"], operations: [UPDATE], resources: [rolloutpools]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: signed
      expression: object.metadata.?annotations.orValue({}).exists(key, key.startsWith('by.bootc-rollout.dev/'))
  variables:
    - {name: new, expression: "object.metadata.annotations"}
    - {name: old, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: start, expression: "request.userInfo.username + ' at '"}
  validations:
    - messageExpression: >-
        'a signature in by.bootc-rollout.dev must be your own: "' + variables.start + 'TIME"'
      reason: Forbidden
      expression: >-
        variables.new.all(key, !key.startsWith('by.bootc-rollout.dev/') ||
          (key in variables.old && variables.old[key] == variables.new[key]) ||
          (variables.new[key].startsWith(variables.start) &&
            !variables.new[key].substring(size(variables.start)).contains(' ')))
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: bootc-rollout-signatures
spec:
  policyName: bootc-rollout-signatures
  validationActions: [Deny]
