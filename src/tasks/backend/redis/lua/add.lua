-- Row     id; its terms, as TERMS; and the end of its record: version, no extras, body
-- Result  one of the five outcomes below

local NEW, REPLACED, DUPLICATE, ALREADY_RUNNING, ALREADY_DONE = 0, 1, 2, 3, 4
-- The rule 0 keeps the first.
local REPLACE, KEEP_BEST = 1, 2
-- 1 for a delay, microseconds, priority, the rule for a duplicate, retention.
local TERMS = '>BI7BBI6'
local ROW_WIDTH = 3

-- Also returns the new record's entry in PENDING, and its due time.
local function new_record(id, terms, rest, arrival)
  local is_delay, micros, priority = unpack_from(TERMS, terms)
  local due = due_time(is_delay, micros)
  local member, score = pending_entry(id, arrival, priority, due)
  return pack('>BI7BI6I4c0', IS_WAITING, arrival, priority, due, 0, rest), member, score, due
end

-- The usual case: the id is free. Every row gets its arrival number here, so that they stay in order.
local arrivals = {}
local function add_new(ids, stored, results, written)
  local set, listed, length, earliest = {}, {}, 0, math.huge
  for row = 1, #stored do
    local id, at = ids[row], FIRST_ARG + (row - 1) * ROW_WIDTH
    if stored[row] or written[id] then
      arrivals[#arrivals + 1] = number + row
    else
      local packed, member, score, due = new_record(id, ARGV[at + 1], ARGV[at + 2], number + row)
      set[length + 1], set[length + 2], listed[length + 1], listed[length + 2] = id, packed, score, member
      results[row], written[id], length = NEW, packed, length + 2
      earliest = due < earliest and due or earliest
      note_size(packed)
    end
  end
  number, is_listed, must_write_meta = number + #stored, true, true
  write({ { 'HSET', TASKS, set }, { 'ZADD', PENDING, listed } })
  announce(earliest)
end

local function replaces(new, old, rule)
  local order = compare_versions(new, old)
  if order ~= 0 or rule ~= KEEP_BEST then
    return order > 0 or order == 0 and rule == REPLACE
  end
  return new.priority > old.priority or new.priority == old.priority and new.due < old.due
end

local function add(id, terms, rest)
  local _, _, _, rule, remember = unpack_from(TERMS, terms)
  local record, new = records[id], decode((new_record(id, terms, rest, table.remove(arrivals, 1))))
  local old = pending_job(record)
  if old then
    if not replaces(new, old, rule) then
      return DUPLICATE
    elseif compare_versions(new, old) == 0 then
      new.attempts, new.fell_due, new.error = old.attempts, has_fallen_due(old), old.error
    end
    if old == record then
      records[id], new.earlier, new.last_ending = new, old.earlier, old.last_ending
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

return reply(for_each_row(ROW_WIDTH, add, add_new, true))
