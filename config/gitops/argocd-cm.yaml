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
    local function holds(condition)
      return condition ~= nil and condition.status == "True"
    end
    local state, faults, stall = conditions.UpToDate, conditions.Degraded, conditions.Stalled
    if state == nil then
      return {status = "Progressing", message = "The coordinator has not caught up with this generation"}
    end
    -- Ready also waits until the last probation has ended with no doubt.
    if holds(conditions.Ready) then
      return {status = "Healthy", message = state.message}
    end

    -- One degraded node fails no sync while the others go on.
    local failed = {
      RolloutHalted = true, SlotsDegraded = true, NodeDegraded = true, InvalidSpec = true, TagResolutionError = true,
    }
    if holds(stall) and stall.reason == "ImageInDoubt" then
      return {status = "Degraded", message = state.message}
    end
    if failed[state.reason] or holds(stall) then
      local cause = holds(faults) and faults or state
      return {status = "Degraded", message = cause.message}
    end
    local suspended = {Paused = true, WindowClosed = true, WaitingForMinAge = true, NoSlots = true, WaitingForApproval = true}
    return {status = suspended[state.reason] and "Suspended" or "Progressing", message = state.message}
