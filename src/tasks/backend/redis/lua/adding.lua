-- The rule for adding a task. It is given as its id; its terms, as TERMS; and the end of its record, which
-- is its version, no extras, and its body.

local NEW, REPLACED, DUPLICATE, ALREADY_RUNNING, ALREADY_DONE = 0, 1, 2, 3, 4
-- The rule 0 keeps the first.
local REPLACE, KEEP_BEST, SUPERSEDE = 1, 2, 3
-- 1 for a delay, microseconds, priority, the rule for a duplicate, retention. Any group follows.
local TERMS, TERMS_BYTES = '>BI7BBI6', 16

-- Also returns the new record's entry in PENDING, and its due time.
local function new_record(id, terms, rest, arrival)
  local is_delay, micros, priority = unpack_from(TERMS, terms)
  local due = due_time(is_delay, micros)
  local member, score = pending_entry(id, arrival, priority, due)
  return pack('>BI7BI6I4c0', IS_WAITING, arrival, priority, due, 0, rest), member, score, due
end

local function replaces(new, old, rule)
  local order = compare_versions(new, old)
  if order ~= 0 or rule ~= KEEP_BEST then
    return order > 0 or order == 0 and (rule == REPLACE or rule == SUPERSEDE)
  end
  return new.priority > old.priority or new.priority == old.priority and new.due < old.due
end

-- The highest version has none above it.
local function next_version(version)
  local high, low = unpack_from('>I4I4', version)
  if low < 2 ^ 32 - 1 then
    return pack('>I4I4', high, low + 1)
  end
  return high < 2 ^ 32 - 1 and pack('>I4I4', high + 1, 0) or version
end

local function add(id, terms, rest, arrival)
  local _, _, _, rule, remember = unpack_from(TERMS, terms)
  local record, new = records[id], decode((new_record(id, terms, rest, arrival)))
  local old = pending_job(record)
  new.group = #terms > TERMS_BYTES and terms:sub(TERMS_BYTES + 1) or nil
  if rule == SUPERSEDE and record and compare_versions(new, old or record) <= 0 then
    new.version = next_version((old or record).version)
  end
  if old then
    if not replaces(new, old, rule) then
      return DUPLICATE
    elseif compare_versions(new, old) == 0 then
      new.attempts, new.fell_due, new.error = old.attempts, has_fallen_due(old), old.error
      new.expiries, new.keeps_turn = old.expiries, old.keeps_turn and new.group == old.group
    end
    if old == record then
      records[id], new.earlier, new.last_ending, new.failures = new, old.earlier, old.last_ending, old.failures
    else
      record.successor = new
    end
    return REPLACED
  elseif not record then
    records[id] = new
  elseif compare_versions(new, record) <= 0 then
    return record.state == IS_LEASED and ALREADY_RUNNING or ALREADY_DONE
  elseif record.state == IS_LEASED then
    record.successor = new
  elseif record.state == IS_DONE then
    records[id] = supersede(record, new, record.ended, record.forget)
  else
    report('superseded', id)
    records[id] = supersede(record, new, record.ended, now + remember)
  end
  return NEW
end

