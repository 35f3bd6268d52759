-- Row     id, and the payload that the task must have
-- Result  one of the three outcomes below, or the body of a task that stays for having another payload

local TOO_LATE, NOT_FOUND, CANCELLED = 0, 1, 2

-- Headers come first in a body, and end with a zero byte.
local function has_payload(body, payload)
  return body == payload or body:byte() == 0 and body:sub(-#payload - 1) == '\0' .. payload
end

-- The usual case: a waiting task with no extras.
local function cancel_plain(ids, stored, results, written)
  local unset, unlisted, count = {}, {}, 0
  for row = 1, #stored do
    local id, packed = ids[row], stored[row]
    if packed and #packed >= WAITING_BYTES and written[id] == nil then
      local state, arrival, _, due, _, _, extras_length = unpack_from(WAITING, packed)
      if state == IS_WAITING and due > now and extras_length == 0 then
        results[row] = packed:sub(WAITING_BYTES + 1)
        if has_payload(results[row], ARGV[FIRST_ARG + 2 * row - 1]) then
          count = count + 1
          unset[count], unlisted[count] = id, pack('>I7c0', arrival, id)
          results[row], written[id] = CANCELLED, false
        end
      end
    end
  end
  write({ { 'HDEL', TASKS, unset }, { 'ZREM', PENDING, unlisted } })
end

local function cancel(id, payload)
  local record = records[id]
  local job = pending_job(record)
  if not job or has_fallen_due(job) then
    return record and TOO_LATE or NOT_FOUND
  elseif not has_payload(job.body, payload) then
    return job.body
  elseif job == record then
    records[id] = fall_back(record, now_us)
  else
    record.successor = nil
  end
  return CANCELLED
end

return reply(change_each_row(2, cancel, cancel_plain))
