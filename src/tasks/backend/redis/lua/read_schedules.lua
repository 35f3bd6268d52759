-- Row     the most to give, and a `ScheduleQuery`: 'named' or 'after' with a name, or 'due' with a time
--         and how many to skip
-- Result  the time in microseconds, the latest from which a schedule was worked out in ms, 1 if more may
--         follow, and a pair of a name and a record for each

local most, query, argument, skip = unpack(ARGV, FIRST_ARG)

local names = {}
if query == 'named' and copy_marker then
  return reply({ copying() })
elseif query == 'named' then
  names = { argument }
elseif query == 'after' then
  names = call('ZRANGE', SCHEDULE_NAMES, '(' .. argument, '+', 'BYLEX', 'LIMIT', 0, most)
elseif not is_paused and not copy_marker then
  names = call('ZRANGE', SCHEDULE_TIMES, '(' .. argument, score_text(now), 'BYSCORE', 'LIMIT', skip, most)
end

local found, bytes = {}, 0
for index, name in ipairs(names) do
  -- A name whose record was lost is given too, so that the client can drop it.
  found[index] = { name, call('HGET', SCHEDULES, name) }
  bytes = bytes + #(found[index][2] or '')
  if bytes >= STEP_BYTES then
    break
  end
end
return reply({ { now_us, scheduled, (#found == tonumber(most) or #found < #names) and 1 or 0, found } })
