-- One step of removing every task up to an arrival. It walks TASKS itself, so that it also reaches
-- a record whose index was lost.
--
-- Row     the last arrival, and the last step's cursor if there is one
-- Result  as in `bulk.lua`, of which only the first two say anything

local last_arrival, cursor = tonumber(ARGV[FIRST_ARG]), ARGV[FIRST_ARG + 1] or '0'
local at_once = math.max(1, math.min(STEP, math.floor(STEP_BYTES / math.max(largest, 1))))
local scanned, count, damaged = call('HSCAN', TASKS, cursor, 'COUNT', at_once), 0, {}
for at = 1, #scanned[2], 2 do
  local id, packed = scanned[2][at], scanned[2][at + 1]
  open(id, packed)
  local record = records[id]
  if record and ((record.successor or record).arrival or 0) <= last_arrival then
    records[id], count = false, count + 1
  elseif not is_record(packed) then
    damaged[#damaged + 1] = id
  end
end
write({ { 'HDEL', TASKS, damaged } })
return reply({ { count, scanned[1] ~= '0' and scanned[1], 0, '' } })
