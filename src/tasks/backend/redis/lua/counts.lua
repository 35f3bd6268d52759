-- Result  the numbers of waiting, due, leased, done and dead tasks
--
-- There is no result while expired leases remain to be ended, or done ids to be freed.

if not catch_up() or not IS_READ_ONLY and forget_lapsed() then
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
return reply({ { waiting, due, leased, done, dead } })
