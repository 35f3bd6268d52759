-- Row     state, limit, and the two parts of the last page's cursor if there is one
-- Result  the next cursor (false after the last page), and the descriptions
--
-- There is no result while expired leases remain to be ended, or dead tasks to be freed.

local state, limit, after_score, after_member = unpack(ARGV, FIRST_ARG)
if not catch_up() or end_lapsed(DEAD) then
  return reply({})
end

local ids, cursor
if state == 'done' then
  ids, cursor = open_done_page(nil, tonumber(limit), after_score, after_member)
else
  local key, ranges = ranges_of(state)
  ids, cursor = open_page(key, ranges, tonumber(limit), after_score, after_member)
end
return reply({ { cursor, describe_all(ids) } })
