-- KEYS    the reports by reporter, and the reporters scored by when they last reported
-- Row     the reporter, the life of a report in ms, and the report or '' to drop it
-- Result  1

local REPORTS, SEEN = unpack(KEYS)
local reporter, life, report = unpack(ARGV, 3)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local gone = redis.call('ZRANGE', SEEN, '-inf', now - life - 1, 'BYSCORE', 'LIMIT', 0, 100)
gone[#gone + 1] = reporter
redis.call('ZREM', SEEN, unpack(gone))
redis.call('HDEL', REPORTS, unpack(gone))
if report ~= '' then
  redis.call('HSET', REPORTS, reporter, report)
  redis.call('ZADD', SEEN, now, reporter)
  -- So that nothing is left if the last instance dies.
  redis.call('PEXPIRE', REPORTS, life + 1)
  redis.call('PEXPIRE', SEEN, life + 1)
end
return { { 1 }, {} }
