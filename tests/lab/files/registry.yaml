version: 0.1
log:
  level: warn
storage:
  filesystem: {}
http:
  addr: 10.77.0.1:5000
  secret: lab
