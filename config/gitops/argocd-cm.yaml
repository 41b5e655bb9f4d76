# Teaches Argo CD the health of a RolloutPool:
#   kubectl patch configmap argocd-cm -n argocd --patch-file config/gitops/argocd-cm.yaml
data:
  resource.customizations.health.bootc-rollout.dev_RolloutPool: |
    local conditions = {}
    if obj.status ~= nil and obj.status.observedGeneration == obj.metadata.generation then
      for _, condition in ipairs(obj.status.conditions or {}) do
        conditions[condition.type] = condition
      end
    end
    local state, faults = conditions.UpToDate, conditions.Degraded
    if state == nil then
      return {status = "Progressing", message = "The coordinator has not caught up with this generation"}
    end
    if state.status == "True" then
      return {status = "Healthy", message = state.message}
    end

    -- One degraded node fails no sync while the others go on.
    local failed = {
      RolloutHalted = true, SlotsDegraded = true, NodeDegraded = true, InvalidSpec = true, TagResolutionError = true,
    }
    if failed[state.reason] or (conditions.Stalled ~= nil and conditions.Stalled.status == "True") then
      local cause = faults ~= nil and faults.status == "True" and faults or state
      return {status = "Degraded", message = cause.message}
    end
    local suspended = {Paused = true, WindowClosed = true, NoSlots = true, WaitingForApproval = true}
    return {status = suspended[state.reason] and "Suspended" or "Progressing", message = state.message}
