-- Arguments  how many, the lease in ms, max attempts, retention in ms
-- Result     false while expired leases remain to be ended. Otherwise the microseconds until more
--            may be due (false if never); for each claim: id, token, payload, two halves of the
--            version, priority, attempt, due; and 1 if large payloads cut it short

local limit, lease, max_attempts, remember = unpack(ARGV, FIRST_ARG)
limit = tonumber(limit)
if not catch_up() then
  return reply(false)
end

local ids, wake = {}, math.huge
for band, first_due in bands() do
  if first_due <= now then
    local members = redis.call('ZRANGE', PENDING, band, band + now, 'BYSCORE', 'LIMIT', 0, limit - #ids)
    for _, member in ipairs(members) do
      ids[#ids + 1] = id_of(PENDING, member)
    end
    if #ids == limit then
      break
    end
    local later = redis.call('ZRANGE', PENDING, band + now + 1, band + BAND - 1, 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')
    first_due = later[2] and later[2] % BAND or math.huge
  end
  wake = math.min(wake, first_due)
end

local count = load(ids)
local claims, lease_end = {}, due_time('after', lease * 1000)
for index = 1, count do
  local id = ids[index]
  local record, token = held[id], next_number()
  record[STATE], record[UNTIL] = IS_LEASED, lease_end
  record[ATTEMPTS], record[FELL_DUE] = math.min(record[ATTEMPTS] + 1, 2 ^ 32 - 1), true
  record[HOLD] = { token, tonumber(max_attempts), tonumber(remember), false }
  claims[index] = {
    id, token, record[PAYLOAD], record[VERSION_HIGH], record[VERSION_LOW], record[PRIORITY],
    record[ATTEMPTS], record[DUE],
  }
  wake = math.min(wake, lease_end)
end

if #ids < limit then
  local first_lease = redis.call('ZRANGE', LEASED, 0, 0, 'WITHSCORES')
  wake = math.min(wake, tonumber(first_lease[2]) or math.huge)
end
-- A full server refuses adds, so claims forget too.
load_lapsed(DONE, math.min(32 + #ids, STEP))
return reply({ wake < math.huge and wake * 1000 - now_us, claims, count < #ids and 1 or 0 })
