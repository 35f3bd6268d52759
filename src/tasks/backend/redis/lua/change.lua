-- Row     a `QueueChange`: 'pause', 'resume', 'end copy', 'rewound', 'forget', or 'mark copy' with a
--         marker and an arrival
-- Result  1

local change, marker, last_arrival = unpack(ARGV, FIRST_ARG)

if change == 'pause' then
  is_listed, must_write_meta = true, true
  write({ { 'HSET', META, { 'paused', '1' } } })
elseif change == 'mark copy' then
  number, is_listed, must_write_meta = math.max(number, tonumber(last_arrival)), true, true
  write({ { 'HSET', META, { 'copy', marker } } })
elseif change == 'forget' and not exists[TASKS] and call('EXISTS', SCHEDULES) == 0 then
  write({ { 'UNLINK', META, { unpack(KEYS, 2) } } })
else
  local fields = { resume = { 'paused' }, ['end copy'] = { 'copy' }, rewound = { 'scheduled' }, forget = { 'paused', 'copy' } }
  write({ { 'HDEL', META, fields[change] } })
  announce(now)
end
return reply({ 1 })
