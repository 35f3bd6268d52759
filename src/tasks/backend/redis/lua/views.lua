-- Shared by the scripts that look at a queue.

-- Visits each priority that has pending tasks, highest first, with its lowest possible score and
-- its earliest due time. There are at most 256.
local function bands()
  local from = 0
  return function()
    local first = from < 256 * BAND and call('ZRANGE', PENDING, score_text(from), '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')
    if first and first[2] then
      local due = first[2] % BAND
      local band = first[2] - due
      from = band + BAND
      return band, due
    end
  end
end

-- The sorted set of a state other than done, and the ranges of scores in it that are in that state.
local function ranges_of(state)
  if state == 'leased' then
    return LEASED, { { now + 1, 2 ^ 53 } }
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
  local expired = IS_READ_ONLY and {} or call('ZRANGE', LEASED, '-inf', score_text(now), 'BYSCORE', 'LIMIT', '0', score_text(STEP))
  if #expired == 0 then
    return true
  end
  local _, reached = open_listed(LEASED, expired)
  commit()
  return reached == #expired and reached < STEP
end

local STATE_NAMES = { [IS_LEASED] = 'leased', [IS_DONE] = 'done', [IS_DEAD] = 'dead' }

-- id, state, priority, due, version, attempts, payload, error, end of the lease
local function describe(id, record)
  return {
    id, STATE_NAMES[record.state] or (record.due <= now and 'due' or 'waiting'), record.priority, record.due,
    record.version, record.attempts, record.body or false, record.error or false,
    record.state == IS_LEASED and record.expiry,
  }
end

-- No description for a free id, one for a task, and a second for its successor.
local function status_of(id)
  local record = records[id]
  local successor = record and record.successor
  return { record and describe(id, record) or nil, successor and describe(id, successor) or nil }
end
