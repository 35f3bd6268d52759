-- Gives back the tasks of a claim whose reply was lost. Only its token is known, so this looks
-- through the leases, a few in each run.
--
-- Row     token, a ZSCAN cursor that starts at '0'
-- Result  the next cursor, which is '0' at the end

local token, cursor = unpack(ARGV, FIRST_ARG)
local page = redis.call('ZSCAN', LEASED, cursor, 'COUNT', 64)
local ids = {}
for at = 1, #page[2], 2 do
  ids[#ids + 1] = page[2][at]
end
for index = 1, load(ids, math.huge) do
  settle(ids[index], token, 's', function(record)
    give_back(record, record[DUE])
  end)
end
return reply({ page[1] })
