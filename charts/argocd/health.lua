-- Argo CD's health check for dbsched.io/SchedulingPolicy and dbsched.io/ScheduledDatabase.
local status = obj.status or {}
if status.phase == nil or status.observedGeneration ~= obj.metadata.generation then
  return { status = "Progressing", message = "Waiting for the operator" }
end

local conditions = {}
for _, condition in ipairs(status.conditions or {}) do
  conditions[condition.type] = condition
end
local function is(name, value)
  return conditions[name] ~= nil and conditions[name].status == value
end

-- With these reasons, what the spec asks for will not come about until someone acts.
local refusals = { NotAdmitted = true, ClaimRefused = true, InvalidSpec = true }
for _, condition in ipairs(status.conditions or {}) do
  if refusals[condition.reason] then
    return { status = "Degraded", message = condition.message }
  end
end

if status.phase == "RolledBack" then
  return { status = "Degraded", message = status.message }
elseif is("Conflict", "True") then
  return { status = "Degraded", message = conditions.Conflict.message }
elseif is("Stopped", "True") then
  return { status = "Suspended", message = conditions.Stopped.message }
elseif status.phase == "Paused" then
  return { status = "Suspended", message = status.message }
elseif is("Progressing", "True") or not is("Ready", "True") then
  return { status = "Progressing", message = status.message }
end
-- Shadowing and Disabled are healthy too, when they are what the spec asks for.
return { status = "Healthy", message = status.message }
