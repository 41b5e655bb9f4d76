# Alert rules for Prometheus. Under the Prometheus Operator, this is the spec of a PrometheusRule.
# Every replica of the coordinator exports the same pools, so each rule takes the maximum.
groups:
  - name: bootc-rollout
    rules:
      - alert: BootcRolloutHalted
        expr: max by (pool) (bootc_rollout_halted) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} has stopped because its rollout is halted. `kubectl bootc-rollout status {{ $labels.pool }}` says what runs now and the safest thing to do.

      - alert: BootcRolloutStuck
        expr: max by (pool) (bootc_rollout_stuck) == 1 unless max by (pool) (bootc_rollout_halted) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Pool {{ $labels.pool }} has stopped and needs a person. `kubectl bootc-rollout status {{ $labels.pool }}` says what runs now and the safest thing to do.

      # A trial is under way, or due. One that cannot be had, or shows nothing, makes the pool stuck.
      - alert: BootcRolloutImageInDoubt
        expr: >-
          max by (pool) (bootc_rollout_doubts{stage=~"AwaitingTrial|OnTrial"}) > 0
          unless max by (pool) (bootc_rollout_stuck) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Something is worse on the new image of pool {{ $labels.pool }}; see `kubectl bootc-rollout status {{ $labels.pool }}`.

      - alert: BootcRolloutNodesDegraded
        expr: max by (pool) (bootc_rollout_nodes{phase="Degraded"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has degraded nodes ({{ $value }}).

      - alert: BootcRolloutAgentNotReporting
        expr: max by (pool) (bootc_rollout_nodes{phase="NotReporting"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has nodes with no agent ({{ $value }}); run `bootc-rollout doctor` there.

      # The default deadlines of a cycle add up to a little over 70 minutes.
      - alert: BootcRolloutSlotHeldLong
        expr: max by (pool, node) (bootc_rollout_slot_age_seconds) > 90 * 60
        labels: {severity: warning}
        annotations:
          summary: Node {{ $labels.node }} has held a slot of pool {{ $labels.pool }} for over 90 minutes.

      # Pauses, windows and steps are waits that somebody chose. `for` gives a pool time once such a wait ends.
      - alert: BootcRolloutStalled
        expr: >-
          time() - max by (pool) (bootc_rollout_last_progress_timestamp_seconds) > 2 * 3600
          and on (pool)
          bootc_rollout_state{reason=~"RolloutInProgress|GateClosed|NotReadyNodes|WaitingForControlPlane|WaitingForOrder|WaitingForSharedLimit|WaitingForWorkloads|TagResolutionError|LedgerUnwritable"}
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: No node of pool {{ $labels.pool }} has become up to date for three hours.

      # Such a pool can be up to date, and get no update ever again.
      - alert: BootcRolloutPoolProblem
        expr: max by (pool, reason) (bootc_rollout_problems{reason=~"TagResolutionError|NodeConflict"})
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has had a {{ $labels.reason }} for an hour.

      # Such a pool can be up to date and healthy, and its nodes get no update.
      - alert: BootcRolloutPausedLong
        expr: max by (pool) (max_over_time(bootc_rollout_paused[15m])) == 1
        for: 7d
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has been paused for a week.

      - alert: BootcRolloutNodesLeftOut
        expr: max by (pool) (max_over_time(bootc_rollout_excluded_nodes[15m]) + max_over_time(bootc_rollout_held_nodes[15m])) > 0
        for: 7d
        labels: {severity: warning}
        annotations:
          summary: Pool {{ $labels.pool }} has had excluded or held nodes for a week; see `kubectl bootc-rollout status {{ $labels.pool }}`.

      - alert: BootcRolloutCoordinatorDown
        expr: absent(bootc_rollout_leader == 1 and bootc_rollout_connected == 1)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No coordinator leads, so no deadline is kept and no new rollout starts.
