-- Shared by the scripts that look at a queue.

-- Visits each band of PENDING that has tasks, in order, with its lowest possible score and its earliest
-- due time. There are at most 512. `from` is 0 to leave out the tasks that have a group, or GROUPED.
local function bands(from)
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
-- They stop at the time `latest`, if there is one.
local function ranges_of(state, latest)
  if state == 'leased' or state == 'dead' then
    return state == 'leased' and LEASED or DEAD, { { now + 1, latest or 2 ^ 53 } }
  end
  local first, last, ranges = now + 1, latest or BAND - 1, {}
  if state == 'due' then
    first, last = 0, math.min(last, now)
  end
  for band in bands(GROUPED) do
    ranges[#ranges + 1] = { band + first, band + last }
  end
  return PENDING, ranges
end

-- Lets time act on some of the members of LEASED or DEAD whose time has come. True if there may be more.
local function end_lapsed(key)
  local lapsed = IS_READ_ONLY and {} or call('ZRANGE', key, '-inf', score_text(now), 'BYSCORE', 'LIMIT', '0', score_text(STEP))
  if #lapsed == 0 then
    return false
  end
  local _, reached = open_listed(key, lapsed)
  commit()
  return reached < #lapsed or reached == STEP
end

-- Ends expired leases, which may put their tasks first. False if there are more to end.
local function catch_up()
  return not end_lapsed(LEASED)
end

-- Frees some of the done and dead tasks whose retention has ended. True if there may be more.
local function forget_some()
  return not IS_READ_ONLY and (exists[DEAD] and end_lapsed(DEAD) or forget_lapsed())
end

-- A record, as `read_record` in `replies.rs` reads it.
local function describe(record)
  local phase = {}
  if record.state == IS_LEASED then
    phase = { record.expiry, record.max_attempts, record.remember, record.keep_dead, math.floor(record.claimed / 1000) }
  elseif record.state ~= IS_WAITING then
    phase = { math.floor(record.ended / 1000), record.forget }
  end
  local job = {
    record.arrival or 0, record.priority, record.due, record.version, record.attempts,
    record.fell_due and 1 or 0, record.body or false, record.error or false, record.expiries or 0,
    record.group or false, record.keeps_turn and 1 or 0,
  }
  return {
    record.state, job, phase,
    record.successor and describe(record.successor) or false, record.earlier and describe(record.earlier) or false,
    record.instance or false, record.failures or false,
  }
end

-- The time in microseconds, and a pair of an id and a description for each of these ids that is not free.
local function describe_all(ids)
  local described = {}
  for _, id in ipairs(ids) do
    described[#described + 1] = records[id] and { id, describe(records[id]) } or nil
  end
  return { now_us, described }
end
