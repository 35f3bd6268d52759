-- The rules that several scripts share. src/tasks/model/rules.rs is their specification.
-- A time called `at` is in microseconds.

local LEASE_EXPIRED = 'the lease expired'
local FATAL_EXPIRIES = 5
local MOST_FAILURES, MOST_FAILURE_BYTES = 10, 1024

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
  record.body, record.error, record.earlier, record.moved, record.keeps_turn = nil, nil, nil, nil, nil
  return record
end

local function bury(record, at, reason)
  record.state, record.ended, record.forget, record.error = IS_DEAD, at, kept_until(at, record.keep_dead), reason
  record.keeps_turn = nil
end

local function revive(record)
  record.state, record.attempts, record.due, record.error, record.moved = IS_WAITING, 0, now, nil, now_us
  record.expiries = nil
end

-- However the old version ended, it counts as done from now on, so it never runs again.
local function supersede(old, new, at, forget)
  new.earlier, new.last_ending = finish(old, at, forget), old.last_ending
  new.failures, old.failures = old.failures, nil
  return new
end

-- Adds the attempt of a leased record to its failures.
local function note_failure(record, at, reason)
  local old, instance = record.failures or '\0', record.instance or ''
  local count, first = old:byte(), 2
  if count == MOST_FAILURES then
    count, first = count - 1, 4 + unpack_from('>H', old, 2)
  end
  local new = pack('>I4I8Bc0c0', record.attempts, math.floor(at / 1000), #instance, instance, reason:sub(1, MOST_FAILURE_BYTES))
  record.failures = pack('>Bc0Hc0', count + 1, old:sub(first), #new, new)
end

-- Ends a lease at the time `at`. Unless a successor takes over, `ending(record, expiries)` says how,
-- and puts the expiries back if they still count. A successor keeps the `failure`, if there is one, as its
-- last error. Returns the record that is left.
local function end_lease(id, record, at, ending, failure)
  local successor, attempts, expiries = record.successor, record.attempts, record.expiries
  record.successor, record.fell_due, record.moved, record.expiries, record.renewed = nil, true, at, nil, nil
  if failure then
    note_failure(record, at, failure)
  end
  if successor then
    report(failure and 'failed_and_superseded' or 'superseded', id)
    successor.moved, successor.error = at, failure
    return supersede(record, successor, at, kept_until(at, record.remember))
  end
  ending(record, expiries)
  if record.state == IS_DEAD then
    report('dead', id)
  elseif record.state == IS_WAITING and record.attempts == attempts then
    report('retried', id)
  end
  return record
end

local function retry(record, at, due, reason)
  if record.attempts < record.max_attempts and (record.expiries or 0) < FATAL_EXPIRIES then
    record.state, record.due, record.error = IS_WAITING, due, reason or record.error
  else
    -- An earlier expiry is not what it died of.
    bury(record, at, reason or record.error ~= LEASE_EXPIRED and record.error or 'out of attempts')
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
    earlier.moved, earlier.failures = at, record.failures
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

-- A lease from a clock that has since been set back has its length from now. True if this is one.
local function rewind_lease(record)
  local since = record.renewed or math.floor(record.claimed / 1000)
  if since > now + CLOCK_SLACK then
    record.expiry, record.renewed = record.expiry - (since - now), now
    return true
  end
end

-- Applies what time alone does: a lease expires, and a done or dead task is forgotten. Returns the
-- record that is left, or false.
local function apply_time(id, record)
  if record.state == IS_LEASED and record.expiry <= now then
    report('expired', id)
    local at = record.expiry * 1000
    note_failure(record, at, LEASE_EXPIRED)
    record = end_lease(id, record, at, function(_, expiries)
      record.expiries = (expiries or 0) + 1
      retry(record, at, record.due, LEASE_EXPIRED)
    end)
  elseif record.state == IS_LEASED then
    rewind_lease(record)
  end
  return unless_forgotten(record)
end
