-- Shared by the scripts that look at a queue.

-- Visits each priority that has pending tasks, highest first, with its lowest possible score and
-- its earliest due time. There are at most 256.
local function bands()
  local from = 0
  return function()
    local first = redis.call('ZRANGE', PENDING, from, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
    if first[2] then
      local due = first[2] % BAND
      local band = first[2] - due
      from = band + BAND
      return band, due
    end
  end
end

-- The sorted set of a state, and the ranges of scores in it that are in that state.
local function ranges_of(state)
  if state == 'leased' or state == 'done' then
    return state == 'done' and DONE or LEASED, { { now + 1, 2 ^ 53 } }
  elseif state == 'dead' then
    return DEAD, { { 0, 2 ^ 53 } }
  end
  local ranges = {}
  for band in bands() do
    ranges[#ranges + 1] = state == 'due' and { band, band + now } or { band + now + 1, band + BAND - 1 }
  end
  return PENDING, ranges
end

-- Ends expired leases, which may put their tasks first. False if there are more to end.
local function catch_up()
  local is_behind = load_expired(LEASED, STEP)
  commit()
  return not is_behind
end

-- id, state, priority, due, two halves of the version, attempts, payload, error, end of the lease
local function describe(id, record)
  local state = ({ [IS_LEASED] = 'leased', [IS_DONE] = 'done', [IS_DEAD] = 'dead' })[record[STATE]]
  return {
    id, state or (record[DUE] <= now and 'due' or 'waiting'), record[PRIORITY], record[DUE],
    record[VERSION_HIGH], record[VERSION_LOW], record[ATTEMPTS], record[PAYLOAD], record[ERROR],
    record[STATE] == IS_LEASED and record[UNTIL],
  }
end

-- No description for a free id, one for a task, and a second for its successor.
local function status_of(id)
  local record = records[id]
  local successor = record and record[LEASE] and record[LEASE][SUCCESSOR]
  return { record and describe(id, record) or nil, successor and describe(id, successor) or nil }
end
