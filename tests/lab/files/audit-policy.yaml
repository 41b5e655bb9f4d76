# Each request of a node gives one line. The rules see the user from before an impersonation.
apiVersion: audit.k8s.io/v1
kind: Policy
rules:
- level: None
  resources: [{group: "", resources: [events]}, {group: events.k8s.io}]
# A watch may never end, so it is logged at its start.
- level: Metadata
  userGroups: [system:nodes]
  verbs: [watch]
  omitStages: [ResponseStarted, ResponseComplete, Panic]
- level: Metadata
  userGroups: [system:nodes]
  omitStages: [RequestReceived, ResponseStarted]
