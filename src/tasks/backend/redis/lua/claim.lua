-- Row     how many, token, the lease in ms, max attempts, retention in ms, '1' to stop before a
--         suspect
-- Result  the microseconds until more may be due (false if never); the claimed tasks; and 1 if it
--         stopped before a suspect. Each task is: id, payload, two halves of the version, priority,
--         attempt, due time, 1 if it is a suspect
--
-- No row gets a result while expired leases remain to be ended.

local ROW_WIDTH = 6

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

local function is_suspect(record, max_attempts)
  return record[ERROR] == LEASE_EXPIRED and record[ATTEMPTS] + 1 >= max_attempts
end

local available, taken, results = load(ids), 0, {}

-- Leases the next tasks for one row. The second result is 1 if it stopped before a suspect.
local function claim(count, token, lease_ms, max_attempts, remember, stops_before_suspect)
  token, max_attempts, remember = tonumber(token), tonumber(max_attempts), tonumber(remember)
  local tasks, lease_end = {}, due_time('after', lease_ms * 1000)
  for index = 1, math.min(tonumber(count), available - taken) do
    local id = ids[taken + 1]
    local record = records[id]
    local suspect = is_suspect(record, max_attempts)
    if suspect and stops_before_suspect == '1' then
      return tasks, 1
    end
    record[STATE], record[UNTIL] = IS_LEASED, lease_end
    record[ATTEMPTS], record[FELL_DUE] = math.min(record[ATTEMPTS] + 1, 2 ^ 32 - 1), true
    record[LEASE] = { token, max_attempts, remember, false }
    tasks[index] = {
      id, record[PAYLOAD], record[VERSION_HIGH], record[VERSION_LOW], record[PRIORITY],
      record[ATTEMPTS], record[DUE], suspect and 1 or 0,
    }
    taken, wake = taken + 1, math.min(wake, lease_end)
  end
  return tasks, 0
end

for at = FIRST_ARG, #ARGV, ROW_WIDTH do
  if taken == available and available < #ids then
    -- Large payloads used up the budget. This row must be sent again, not told that nothing is due.
    break
  end
  local tasks, suspect_is_next = claim(unpack(ARGV, at, at + ROW_WIDTH - 1))
  results[#results + 1] = { wake < math.huge and wake * 1000 - now_us, tasks, suspect_is_next }
end

-- Adds free the done ids whose time is up. A full server refuses adds, so claims do it too.
load_expired(DONE, math.min(32 + #ids, STEP))
return reply(results)
