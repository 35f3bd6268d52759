-- The rules that several scripts share. src/tasks/model/rules.rs is their specification.
-- A time called `at` is in microseconds.

local LEASE_EXPIRED = 'the lease expired'

-- Pairs of a transition and an id, which the client reports once the script has ended.
local events = {}
local function report(transition, id)
  events[#events + 1] = { transition, id }
end

local function kept_until(at, retention)
  return math.floor(at / 1000) + retention
end

local function finish(record, at, forget)
  record.state, record.ended, record.forget = IS_DONE, at, forget
  record.body, record.error, record.earlier, record.moved = nil, nil, nil, nil
  return record
end

local function bury(record, at, reason)
  record.state, record.ended, record.forget, record.error = IS_DEAD, at, kept_until(at, record.keep_dead), reason
end

local function revive(record)
  record.state, record.attempts, record.due, record.error, record.moved = IS_WAITING, 0, now, nil, now_us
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
  record.successor, record.fell_due, record.moved = nil, true, at
  if successor then
    report('superseded', id)
    successor.moved = at
    return supersede(record, successor, at, kept_until(at, record.remember))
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
    bury(record, at, record.error or 'out of attempts')
  end
end

-- The job that has yet to run: the waiting one, or a lease's successor.
local function pending_job(record)
  return record and (record.state == IS_WAITING and record or record.successor)
end

local function has_fallen_due(job)
  return job.fell_due or job.due <= now
end

local function compare_versions(new, old)
  local new_high, new_low = unpack_from('>I4I4', new.version)
  local old_high, old_low = unpack_from('>I4I4', old.version)
  return new_high ~= old_high and new_high - old_high or new_low - old_low
end

-- What is left once a record is dropped at the time `at`: the done version before it, or false.
local function fall_back(record, at)
  local earlier = record.earlier
  if earlier and earlier.forget > now then
    earlier.moved = at
    return earlier
  end
  return false
end

local function unless_forgotten(record)
  if record and record.state >= IS_DONE and record.forget <= now then
    return fall_back(record, record.forget * 1000)
  end
  return record
end

-- Applies what time alone does: a lease expires, and a done or dead task is forgotten. Returns the
-- record that is left, or false.
local function apply_time(id, record)
  if record.state == IS_LEASED and record.expiry <= now then
    report('expired', id)
    record = end_lease(id, record, record.expiry * 1000, function(_, at)
      retry(record, at, record.due, LEASE_EXPIRED)
    end)
  end
  return unless_forgotten(record)
end
