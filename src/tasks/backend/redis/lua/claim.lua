-- Row     how many, the lease in ms, max attempts, retention in ms
-- Result  the microseconds until more may be due (false if never), and the claimed tasks. Each is:
--         id, token, payload, two halves of the version, priority, attempt, due time
--
-- No row gets a result while expired leases remain to be ended.

local ROW_WIDTH = 4

if not catch_up() then
  return reply({})
end

local limit = 0
for at = FIRST_ARG, #ARGV, ROW_WIDTH do
  limit = limit + ARGV[at]
end

-- The due ids in order of delivery, and the time at which more may be due.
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
if #ids < limit then
  local first_lease = redis.call('ZRANGE', LEASED, 0, 0, 'WITHSCORES')
  wake = math.min(wake, tonumber(first_lease[2]) or math.huge)
end

local function lease(id, lease_end, max_attempts, remember)
  local record, token = records[id], next_number()
  record[STATE], record[UNTIL] = IS_LEASED, lease_end
  record[ATTEMPTS], record[FELL_DUE] = math.min(record[ATTEMPTS] + 1, 2 ^ 32 - 1), true
  record[LEASE] = { token, max_attempts, remember, false }
  wake = math.min(wake, lease_end)
  return {
    id, token, record[PAYLOAD], record[VERSION_HIGH], record[VERSION_LOW], record[PRIORITY],
    record[ATTEMPTS], record[DUE],
  }
end

local available, taken, results = load(ids), 0, {}
for at = FIRST_ARG, #ARGV, ROW_WIDTH do
  if taken == available and available < #ids then
    -- Large payloads used up the budget. This row must be sent again, not told that nothing is due.
    break
  end
  local lease_end = due_time('after', ARGV[at + 1] * 1000)
  local max_attempts, remember = tonumber(ARGV[at + 2]), tonumber(ARGV[at + 3])
  local tasks = {}
  for index = 1, math.min(tonumber(ARGV[at]), available - taken) do
    tasks[index] = lease(ids[taken + index], lease_end, max_attempts, remember)
  end
  taken = taken + #tasks
  results[#results + 1] = { wake < math.huge and wake * 1000 - now_us, tasks }
end

-- Adds free the done ids whose time is up. A full server refuses adds, so claims do it too.
load_expired(DONE, math.min(32 + #ids, STEP))
return reply(results)
