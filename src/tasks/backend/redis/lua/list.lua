-- Row     state, limit, the filter's three texts, and the two parts of the last page's cursor if there is one
-- Result  the next cursor (false after the last page), the descriptions, and how many tasks it read
--
-- There is no result while expired leases remain to be ended, or dead tasks to be freed.

local state, limit, group, prefix, text, after_score, after_member = unpack(ARGV, FIRST_ARG)
if not catch_up() or end_lapsed(DEAD) then
  return reply({})
end

local filter = read_filter(group, prefix, text)
local ids, cursor, scanned = open_state_page(state, nil, tonumber(limit), after_score, after_member, filter, state == 'dead')
return reply({ { cursor, describe_all(ids), scanned } })
