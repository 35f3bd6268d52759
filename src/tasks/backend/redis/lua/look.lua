-- Whether a claim has anything near to do. It stands without the shared files, since a client may run it for
-- thousands of queues, and a claim goes on to check all that it reads.
--
-- KEYS    the first twelve of `prelude.lua`
-- Result  1 or 0

local META, _, PENDING, LEASED, DONE, DEAD, _, _, ALARMS, TURNS, REOPENINGS, SCHEDULE_TIMES = unpack(KEYS)
-- As in `prelude.lua` and `storage.lua`.
local BAND, CLOCK_SLACK, NEAR_MS = 2 ^ 45, 5000, 6000

local function first_score(key, from)
  return tonumber(redis.call('ZRANGE', key, from or '0', '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')[2]) or math.huge
end

local function is_near()
  local time = redis.call('TIME')
  local now = time[1] * 1000 + time[2] / 1000
  -- Any lease counts, since only a claim can tell whether it is from a clock that has been set back.
  if redis.call('EXISTS', LEASED) == 1 or math.min(first_score(DONE), first_score(DEAD)) <= now then
    return true
  end
  local meta = redis.call('HMGET', META, 'paused', 'copy', 'scheduled')
  if meta[1] or meta[2] then
    return false
  end
  -- As with leases, any reopening counts.
  if redis.call('EXISTS', TURNS, REOPENINGS) > 0 or first_score(ALARMS) < now + NEAR_MS then
    return true
  end
  local score = first_score(PENDING)
  while score < math.huge and score % BAND >= now + NEAR_MS do
    score = first_score(PENDING, string.format('%d', score - score % BAND + BAND))
  end
  return score < math.huge or first_score(SCHEDULE_TIMES) < now + NEAR_MS or (tonumber(meta[3]) or 0) > now + CLOCK_SLACK
end

return { { is_near() and 1 or 0 }, {} }
