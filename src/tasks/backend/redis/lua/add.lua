-- Row     id, payload, 'after' or 'at', microseconds, priority, two halves of the version,
--         'first', 'replace' or 'best', retention in ms
-- Result  'new', 'replaced', 'duplicate', 'running' or 'done'

local function compare_versions(new, old)
  local high = new[VERSION_HIGH] - old[VERSION_HIGH]
  return high ~= 0 and high or new[VERSION_LOW] - old[VERSION_LOW]
end

local function replaces(new, old, rule)
  local order = compare_versions(new, old)
  if order ~= 0 or rule ~= 'best' then
    return order > 0 or order == 0 and rule == 'replace'
  end
  return new[PRIORITY] > old[PRIORITY] or new[PRIORITY] == old[PRIORITY] and new[DUE] < old[DUE]
end

local function add(id, payload, kind, micros, priority, high, low, rule, remember)
  local record = records[id]
  local new = new_record(tonumber(priority), due_time(kind, micros), tonumber(high), tonumber(low), payload)
  local old = pending_job(record)
  if old then
    if not replaces(new, old, rule) then
      return 'duplicate'
    end
    if compare_versions(new, old) == 0 then
      new[ATTEMPTS], new[FELL_DUE], new[ERROR] = old[ATTEMPTS], has_fallen_due(old), old[ERROR]
    end
    for field = PRIORITY, ERROR do
      old[field] = new[field]
    end
    return 'replaced'
  elseif not record then
    records[id] = new
  elseif compare_versions(new, record) <= 0 then
    return record[STATE] == IS_LEASED and 'running' or 'done'
  elseif record[STATE] == IS_LEASED then
    record[LEASE][SUCCESSOR] = new
  else
    if record[STATE] == IS_DEAD then
      report('superseded', id)
    end
    records[id] = supersede(record, new, record[UNTIL] or now + remember)
  end
  return 'new'
end

-- A call may have many rows and must not be left half done, so there is no budget of bytes here.
-- The client limits the size of a call.
local results = for_each_row(9, add, math.huge)
-- Forgetting two ids for each one added keeps up with any rate.
load_expired(DONE, math.min(2 * #results, STEP))
return reply(results)
