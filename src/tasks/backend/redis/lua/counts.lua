-- Result  the numbers of waiting, due, leased, done and dead tasks
--
-- There is no result while expired leases remain to be ended.

if not catch_up() then
  return reply({})
end

local counts = {}
for index, state in ipairs({ 'waiting', 'due', 'leased', 'done', 'dead' }) do
  local key, ranges = ranges_of(state)
  counts[index] = 0
  for _, range in ipairs(ranges) do
    counts[index] = counts[index] + redis.call('ZCOUNT', key, range[1], range[2])
  end
end
load_expired(DONE, STEP)
return reply({ counts })
