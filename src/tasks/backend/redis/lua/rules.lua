-- The rules that several scripts share. src/tasks/model/rules.rs is their specification.

local LEASE_EXPIRED = 'the lease expired'

-- Pairs of a transition and an id, which the client reports once the script has ended.
local events = {}
local function report(transition, id)
  events[#events + 1] = { transition, id }
end

local function new_record(priority, due, version_high, version_low, payload)
  local attempts, unset = 0, false
  return {
    IS_WAITING, priority, due, next_number(), version_high, version_low,
    attempts, --[[FELL_DUE]] false, payload, --[[ERROR]] unset,
    --[[UNTIL]] unset, --[[LEASE]] unset, --[[EARLIER]] unset, --[[LAST_ENDING]] unset,
  }
end

local function finish(record, forget)
  record[STATE], record[UNTIL] = IS_DONE, forget
  record[PAYLOAD], record[ERROR], record[LEASE], record[EARLIER] = false, false, false, false
  return record
end

-- However the old version ended, it counts as done from now on, so it never runs again.
local function supersede(old, new, forget)
  new[EARLIER], new[LAST_ENDING] = finish(old, forget), old[LAST_ENDING]
  return new
end

-- Ends a lease at the time `at`. Unless a successor takes over, `ending(record, lease)` says how.
local function end_lease(id, record, at, ending)
  local lease = record[LEASE]
  record[LEASE], record[UNTIL] = false, false
  if lease[SUCCESSOR] then
    report('superseded', id)
    return supersede(record, lease[SUCCESSOR], at + lease[REMEMBER])
  end
  local attempts = record[ATTEMPTS]
  ending(record, lease)
  if record[STATE] == IS_DEAD then
    report('dead', id)
  elseif record[STATE] == IS_WAITING and record[ATTEMPTS] == attempts then
    report('retried', id)
  end
  return record
end

local function retry(record, lease, due, reason)
  record[ERROR] = reason or record[ERROR]
  if record[ATTEMPTS] < lease[MAX_ATTEMPTS] then
    record[STATE], record[DUE] = IS_WAITING, due
  else
    record[STATE], record[ERROR] = IS_DEAD, record[ERROR] or 'out of attempts'
  end
end

-- The job that has yet to run: the waiting one, or a lease's successor.
local function pending_job(record)
  return record and (record[STATE] == IS_WAITING and record
    or record[STATE] == IS_LEASED and record[LEASE][SUCCESSOR])
end

local function has_fallen_due(job)
  return job[FELL_DUE] or job[DUE] <= now
end

-- Applies what time alone does: a lease expires, and a done id is forgotten. Returns the record
-- that is left, or false.
local function apply_time(id, record)
  if record[STATE] == IS_LEASED and record[UNTIL] <= now then
    report('expired', id)
    record = end_lease(id, record, record[UNTIL], function(_, lease)
      retry(record, lease, record[DUE], LEASE_EXPIRED)
    end)
  end
  return not (record[STATE] == IS_DONE and record[UNTIL] <= now) and record
end
