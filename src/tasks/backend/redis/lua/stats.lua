-- Result  the numbers of waiting, due, leased, done and dead tasks; 1 if paused; 1 if a copy is
--         unfinished; the lag in ms; the next due time, or false
--
-- There is no result while expired leases remain to be ended, or done or dead tasks to be freed.

if not catch_up() or forget_some() then
  return reply({})
end

local function count(state)
  local total, key, ranges = 0, ranges_of(state)
  for _, range in ipairs(ranges) do
    total = total + call('ZCOUNT', key, range[1], range[2])
  end
  return total
end

local waiting, due, leased, dead = count('waiting'), count('due'), count('leased'), count('dead')
-- Expired leases are left only if the server takes no writes.
due = due + call('ZCARD', LEASED) - leased
-- The log may name an id twice, or one that is no longer done, so the done tasks are the remainder.
local done = math.max(0, call('HLEN', TASKS) - waiting - due - leased - dead)

local occurrence = call('ZRANGE', SCHEDULE_TIMES, 0, 0, 'WITHSCORES')[2]
local oldest, next_due = math.min(now, occurrence or now), math.huge
for band, first_due in bands(GROUPED) do
  local later = call('ZRANGE', PENDING, band + now + 1, band + BAND - 1, 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
  oldest, next_due = math.min(oldest, first_due), math.min(next_due, later[2] and later[2] % BAND or math.huge)
end
return reply({ {
  { waiting, due, leased, done, dead }, is_paused and 1 or 0, copy_marker and 1 or 0, now - oldest,
  next_due < math.huge and next_due,
} })
