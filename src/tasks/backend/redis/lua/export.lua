-- One page of every record. It walks the sorted sets, since a cursor of HSCAN would skip records
-- after a failover.
--
-- Row     the last page's cursor if there is one
-- Result  the next cursor (false after the last page), and the descriptions

-- Time moves a record only to a later set, so none is missed if someone looks at the queue meanwhile.
local SETS = { LEASED, DEAD, PENDING, DONE }

local set, position = (ARGV[FIRST_ARG] or '1 '):match('^(%d) (.*)')
local key, after_score, after_member = SETS[tonumber(set)], position:match('(%-?%d+)%.(%x*)')
local ids
if key == DONE then
  ids, position = open_done_page(nil, STEP, after_score, after_member)
else
  ids, position = open_page(key, { { GROUPED, 2 ^ 53 } }, STEP, after_score, after_member)
end
local cursor = position and set .. ' ' .. position or key ~= DONE and set + 1 .. ' '
return reply({ { cursor, describe_all(ids) } })
