# promtool test rules config/monitoring/alerts.test.yaml
rule_files: [alerts.yaml]
evaluation_interval: 1m
tests:
  - name: a halt is one alert, however many replicas export it
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_halted{pool="a",instance="1"}', values: 0x4 1x20}
      - {series: 'bootc_rollout_halted{pool="a",instance="2"}', values: 0x4 1x20}
      - {series: 'bootc_rollout_stuck{pool="a"}', values: 0x4 1x20}
      - {series: 'bootc_rollout_halted{pool="b"}', values: 0x25}
      - {series: 'bootc_rollout_stuck{pool="b"}', values: 1x25}
    alert_rule_test:
      - {alertname: BootcRolloutHalted, eval_time: 4m}
      - alertname: BootcRolloutHalted
        eval_time: 7m
        exp_alerts:
          - exp_labels: {pool: a, severity: critical}
            exp_annotations: {summary: Pool a has stopped because its rollout is halted. `kubectl bootc-rollout status a` says what runs now and the safest thing to do.}
      - {alertname: BootcRolloutStuck, eval_time: 1m}
      - alertname: BootcRolloutStuck
        eval_time: 20m
        exp_alerts:
          - exp_labels: {pool: b, severity: critical}
            exp_annotations: {summary: Pool b has stopped and needs a person. `kubectl bootc-rollout status b` says what runs now and the safest thing to do.}

  - name: a trial warns, a doubt that may pass does not, and a stall in doubt is one alert
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_doubts{pool="a",stage="AwaitingTrial"}', values: 1x1 0x10}
      - {series: 'bootc_rollout_doubts{pool="a",stage="OnTrial"}', values: 0x1 1x10}
      - {series: 'bootc_rollout_doubts{pool="b",stage="Failing"}', values: 1x10}
      - {series: 'bootc_rollout_doubts{pool="c",stage="AwaitingTrial"}', values: 1x10}
      - {series: 'bootc_rollout_stuck{pool="c"}', values: 1x10}
    alert_rule_test:
      - alertname: BootcRolloutImageInDoubt
        eval_time: 3m
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations: {summary: Something is worse on the new image of pool a; see `kubectl bootc-rollout status a`.}
      - alertname: BootcRolloutStuck
        eval_time: 3m
        exp_alerts:
          - exp_labels: {pool: c, severity: critical}
            exp_annotations: {summary: Pool c has stopped and needs a person. `kubectl bootc-rollout status c` says what runs now and the safest thing to do.}

  - name: only lasting faults and silences alert
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_nodes{pool="a",phase="Degraded"}', values: 2x40}
      - {series: 'bootc_rollout_nodes{pool="a",phase="NotReporting"}', values: 1x20 0x20}
      - {series: 'bootc_rollout_nodes{pool="b",phase="Degraded"}', values: 1x10 0x30}
      - {series: 'bootc_rollout_nodes{pool="b",phase="NotReporting"}', values: 3x40}
    alert_rule_test:
      - alertname: BootcRolloutNodesDegraded
        eval_time: 16m
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations: {summary: Pool a has degraded nodes (2).}
      - {alertname: BootcRolloutAgentNotReporting, eval_time: 20m}
      - alertname: BootcRolloutAgentNotReporting
        eval_time: 31m
        exp_alerts:
          - exp_labels: {pool: b, severity: warning}
            exp_annotations: {summary: Pool b has nodes with no agent (3); run `bootc-rollout doctor` there.}

  - name: a slot that outlasts every deadline alerts
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_slot_age_seconds{pool="a",slot="a-slot-0",node="n1"}', values: 0+60x100}
    alert_rule_test:
      - {alertname: BootcRolloutSlotHeldLong, eval_time: 80m}
      - alertname: BootcRolloutSlotHeldLong
        eval_time: 91m
        exp_alerts:
          - exp_labels: {pool: a, node: n1, severity: warning}
            exp_annotations: {summary: Node n1 has held a slot of pool a for over 90 minutes.}

  - name: a stall alerts, and neither progress nor a window that has just opened does
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_last_progress_timestamp_seconds{pool="stalled"}', values: 0x200}
      - {series: 'bootc_rollout_state{pool="stalled",reason="RolloutInProgress"}', values: 1x200}
      - {series: 'bootc_rollout_last_progress_timestamp_seconds{pool="moving"}', values: 0+60x200}
      - {series: 'bootc_rollout_state{pool="moving",reason="RolloutInProgress"}', values: 1x200}
      - {series: 'bootc_rollout_last_progress_timestamp_seconds{pool="night"}', values: 0x200}
      - {series: 'bootc_rollout_state{pool="night",reason="WindowClosed"}', values: 1x170 stale}
      - {series: 'bootc_rollout_state{pool="night",reason="RolloutInProgress"}', values: _x171 1x30}
    alert_rule_test:
      - {alertname: BootcRolloutStalled, eval_time: 170m}
      - alertname: BootcRolloutStalled
        eval_time: 190m
        exp_alerts:
          - exp_labels: {pool: stalled, severity: warning}
            exp_annotations: {summary: No node of pool stalled has become up to date for three hours.}

  - name: a coordinator that is cut off, does not lead or is gone alerts
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_leader{instance="1"}', values: 1x29 0x10 stale}
      - {series: 'bootc_rollout_connected{instance="1"}', values: 1x14 0x14 1x10 stale}
    alert_rule_test:
      - {alertname: BootcRolloutCoordinatorDown, eval_time: 14m}
      - alertname: BootcRolloutCoordinatorDown
        eval_time: 26m
        exp_alerts: &down
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "No coordinator leads, so no deadline is kept and no new rollout starts."}
      - {alertname: BootcRolloutCoordinatorDown, eval_time: 38m, exp_alerts: *down}
      - {alertname: BootcRolloutCoordinatorDown, eval_time: 60m, exp_alerts: *down}

  - name: a tag that cannot be resolved alerts, and a node's fault is left to its own rule
    interval: 1m
    input_series:
      - {series: 'bootc_rollout_problems{pool="a",reason="TagResolutionError"}', values: 1x70}
      - {series: 'bootc_rollout_problems{pool="a",reason="DrainTimeout"}', values: 1x70}
    alert_rule_test:
      - {alertname: BootcRolloutPoolProblem, eval_time: 50m}
      - alertname: BootcRolloutPoolProblem
        eval_time: 65m
        exp_alerts:
          - exp_labels: {pool: a, reason: TagResolutionError, severity: warning}
            exp_annotations: {summary: Pool a has had a TagResolutionError for an hour.}

  - name: a pause or an exclusion that is forgotten alerts, also across a restart of the coordinator
    interval: 5m
    input_series:
      - {series: 'bootc_rollout_paused{pool="a",instance="1"}', values: 1x999 stale}
      - {series: 'bootc_rollout_paused{pool="a",instance="2"}', values: _x1001 1x1100}
      - {series: 'bootc_rollout_paused{pool="b"}', values: 1x1000 0x10 1x1100}
      - {series: 'bootc_rollout_excluded_nodes{pool="a"}', values: 0x2100}
      - {series: 'bootc_rollout_held_nodes{pool="a"}', values: 0x2100}
      - {series: 'bootc_rollout_excluded_nodes{pool="b"}', values: 1x2100}
      - {series: 'bootc_rollout_held_nodes{pool="b"}', values: 0x2100}
    alert_rule_test:
      - {alertname: BootcRolloutPausedLong, eval_time: 6d}
      - alertname: BootcRolloutPausedLong
        eval_time: 7d1h
        exp_alerts:
          - exp_labels: {pool: a, severity: warning}
            exp_annotations: {summary: Pool a has been paused for a week.}
      - alertname: BootcRolloutNodesLeftOut
        eval_time: 7d1h
        exp_alerts:
          - exp_labels: {pool: b, severity: warning}
            exp_annotations: {summary: Pool b has had excluded or held nodes for a week; see `kubectl bootc-rollout status b`.}
