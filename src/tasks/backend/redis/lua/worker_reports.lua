-- KEYS    as in `report_workers.lua`
-- Row     the life of a report in ms
-- Result  for each report its reporter, its time and its text

local REPORTS, SEEN = unpack(KEYS)
local time, reports = redis.call('TIME'), {}
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local seen = redis.call('ZRANGE', SEEN, now - ARGV[3], now + ARGV[3], 'BYSCORE', 'WITHSCORES')
for at = 1, #seen, 2 do
  local report = redis.call('HGET', REPORTS, seen[at])
  reports[#reports + 1] = report and { seen[at], tonumber(seen[at + 1]), report } or nil
end
return { { reports }, {} }
