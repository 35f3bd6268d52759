-- Gives back the tasks of a claim whose reply was lost. Only its token is known, so this looks
-- through the leases, a few in each run.
--
-- Row     token, and the last run's cursor if there is one
-- Result  the next cursor, or false at the end

local token = ARGV[FIRST_ARG]
local ids, cursor = open_page(LEASED, { { 0, 2 ^ 53 } }, 64, ARGV[FIRST_ARG + 1], ARGV[FIRST_ARG + 2])
for _, id in ipairs(ids) do
  settle(id, token, 's', release)
end
return reply({ cursor })
