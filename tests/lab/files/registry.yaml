version: 0.1
log:
  level: warn
storage:
  filesystem: {}
http:
  secret: lab
