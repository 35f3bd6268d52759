-- The rules that several scripts share. src/tasks/model/rules.rs is their specification.

local LEASE_EXPIRED = 'the lease expired'

-- Pairs of a transition and an id, which the client reports once the script has ended.
local events = {}
local function report(transition, id)
  events[#events + 1] = { transition, id }
end

local function finish(record, at, forget)
  record.state, record.ended, record.forget = IS_DONE, at, forget
  record.body, record.error, record.earlier = nil, nil, nil
  return record
end

-- However the old version ended, it counts as done from now on, so it never runs again.
local function supersede(old, new, at, forget)
  new.earlier, new.last_ending = finish(old, at, forget), old.last_ending
  return new
end

-- Ends a lease at the time `at`. Unless a successor takes over, `ending(record, at)` says how.
-- Returns the record that is left.
local function end_lease(id, record, at, ending)
  local successor, attempts = record.successor, record.attempts
  record.successor, record.fell_due = nil, true
  if successor then
    report('superseded', id)
    return supersede(record, successor, at, at + record.remember)
  end
  ending(record, at)
  if record.state == IS_DEAD then
    report('dead', id)
  elseif record.state == IS_WAITING and record.attempts == attempts then
    report('retried', id)
  end
  return record
end

local function retry(record, at, due, reason)
  record.error = reason or record.error
  if record.attempts < record.max_attempts then
    record.state, record.due = IS_WAITING, due
  else
    record.state, record.ended, record.error = IS_DEAD, at, record.error or 'out of attempts'
  end
end

-- The job that has yet to run: the waiting one, or a lease's successor.
local function pending_job(record)
  return record and (record.state == IS_WAITING and record or record.successor)
end

local function has_fallen_due(job)
  return job.fell_due or job.due <= now
end

-- Applies what time alone does: a lease expires, and a done id is forgotten. Returns the record
-- that is left, or false.
local function apply_time(id, record)
  if record.state == IS_LEASED and record.expiry <= now then
    report('expired', id)
    record = end_lease(id, record, record.expiry, function(_, at)
      retry(record, at, record.due, LEASE_EXPIRED)
    end)
  end
  return not (record.state == IS_DONE and record.forget <= now) and record
end
