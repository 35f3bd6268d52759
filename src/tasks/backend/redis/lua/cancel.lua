-- Row     id
-- Result  the body if it was cancelled, and otherwise one of the two outcomes below

local TOO_LATE, NOT_FOUND = 0, 1

-- The usual case: a waiting task with no extras.
local function cancel_plain(ids, stored, results, written)
  local unset, unlisted, count = {}, {}, 0
  for row = 1, #stored do
    local id, packed = ids[row], stored[row]
    if packed and #packed >= WAITING_BYTES and written[id] == nil then
      local state, arrival, _, due, _, _, extras_length = unpack_from(WAITING, packed)
      if state == IS_WAITING and due > now and extras_length == 0 then
        count = count + 1
        unset[count], unlisted[count] = id, pack('>I7c0', arrival, id)
        results[row], written[id] = packed:sub(WAITING_BYTES + 1), false
      end
    end
  end
  write({ { 'HDEL', TASKS, unset }, { 'ZREM', PENDING, unlisted } })
end

local function cancel(id)
  local record = records[id]
  local job = pending_job(record)
  if not job or has_fallen_due(job) then
    return record and TOO_LATE or NOT_FOUND
  elseif job == record then
    records[id] = fall_back(record, now_us)
  else
    record.successor = nil
  end
  return job.body
end

return reply(for_each_row(1, cancel, cancel_plain))
