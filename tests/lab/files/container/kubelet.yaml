
# A host has no cgroup controllers, and its memory and disk are the machine's.
cgroupDriver: cgroupfs
cgroupsPerQOS: false
failSwapOn: false
localStorageCapacityIsolation: false
imageGCHighThresholdPercent: 100
evictionHard:
  memory.available: 0%

# The Lease is renewed four times in its duration. An unchanged status is posted as rarely as on a real node.
nodeLeaseDurationSeconds: 8
nodeStatusUpdateFrequency: 2s
nodeStatusReportFrequency: 5m
fileCheckFrequency: 2s
