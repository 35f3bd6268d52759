-- Row     id, token
-- Result  1, or 0 if the token is stale

local LEASE_AND_WAITING = LEASE .. 'xBc0' .. WAITING

-- The usual case: a lease that is in force, on a task with no extras.
local function ack_plain(ids, stored, results, written)
  local acked, set, unset, logged, marks = {}, {}, {}, {}, {}
  for row = 1, #stored do
    local id, packed = ids[row], stored[row]
    if packed and packed:byte() == IS_LEASED and packed:byte(LEASE_BYTES + 1) == 0 and written[id] == nil then
      local _, token, expiry, _, remember, _, _, _, _, _, priority, due, attempts, version, extras_length =
        unpack_from(LEASE_AND_WAITING, packed)
      if token == ARGV[FIRST_ARG + 2 * row - 1] and expiry > now and extras_length == 0 then
        local done = false
        if remember > 0 then
          marks[token] = marks[token] or ending_mark('a', token)
          done = pack(FINISH, IS_DONE, now + remember, now_us, marks[token], priority, due, attempts + 1)
          done = version == VERSION_ZERO and done or done .. version
          append(set, id, done)
          add_to_log(logged, now + remember, id)
        else
          unset[#unset + 1] = id
        end
        acked[#acked + 1], results[row], written[id] = id, 1, done
      end
    end
  end
  write({ { 'ZREM', LEASED, acked }, { 'HSET', TASKS, set }, { 'HDEL', TASKS, unset }, { 'ZADD', DONE, log_entries(logged) } })
end

local function ack(id, token)
  return settle(id, token, 'a', function(record)
    finish(record, now_us, now + record.remember)
  end)
end

return reply(for_each_row(2, ack, ack_plain))
