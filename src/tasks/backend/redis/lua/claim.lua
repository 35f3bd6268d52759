-- Row     how many, token, the lease in ms, max attempts, the retentions if done and if dead in ms,
--         what to do about suspects, the floor for schedules, '1' to stop for a due one, the
--         rate limit's count (0 for none) and window in microseconds, the POLICY for groups, and the instance
-- Result  the microseconds until more may be due (false if never); what it stopped for, if anything;
--         the places of the suspects among its tasks; and then each task's id and waiting record.
--         A task in a group has a pair of its id and the group in place of its id.
--
-- No row gets a result while expired leases remain to be ended, or groups to be looked at. A row that
-- passes over suspects is the only one of its run.

local ROW_WIDTH = 13
local FOR_SUSPECT, FOR_SCHEDULE = 1, 2
local SUSPECT_EXPIRIES = 2
-- Passing over suspects reads them, so it ends at this many bytes. The row then stops at the next.
local MOST_PASSED_BYTES = 16 * STEP_BYTES

-- Rewinds some of the leases that are from a clock which has since been set back. Those end last, and
-- later than a new one would. True if there may be more.
local function rewind_leases()
  local too_late = score_text(now + ARGV[FIRST_ARG + 2] + CLOCK_SLACK + 1)
  local function latest(count)
    return call('ZRANGE', LEASED, '+inf', too_late, 'BYSCORE', 'REV', 'LIMIT', '0', count)
  end
  local last = exists[LEASED] and latest('1')[1]
  local packed = last and call('HGET', TASKS, last)
  local record = is_record(packed) and decode(packed)
  if record and record.state == IS_LEASED and rewind_lease(record) then
    open_listed(LEASED, latest(STEP))
    commit()
    return true
  end
end

if rewind_leases() or not catch_up() then
  return reply({})
end

local has_more_to_forget, is_stopped = forget_some(), is_paused or copy_marker

-- When the schedules next need attention, after a floor. The rows nearly always have the same one.
local schedule_times = {}
local function next_schedule(floor)
  if not schedule_times[floor] then
    local first = is_stopped and {} or call('ZRANGE', SCHEDULE_TIMES, '(' .. floor, '+inf', 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')
    local is_set_back = not is_stopped and scheduled > now + CLOCK_SLACK and now > tonumber(floor)
    schedule_times[floor] = is_set_back and now or tonumber(first[2]) or math.huge
  end
  return schedule_times[floor]
end

-- What schedules and rate limits let each row do, and the most tasks that all may take.
local rows, limit, first_free = {}, 0, nil
for at = FIRST_ARG, #ARGV, ROW_WIDTH do
  local row = { at = at, count = tonumber(ARGV[at]), schedule = next_schedule(ARGV[at + 7]) }
  row.stops = row.schedule <= now and ARGV[at + 8] == '1'
  if ARGV[at + 9] ~= '0' then
    row.rate, row.window = tonumber(ARGV[at + 9]), tonumber(ARGV[at + 10])
    row.allowed, row.again = allowance(row.rate, row.window)
  end
  rows[#rows + 1], limit = row, limit + (row.stops and 0 or math.max(0, math.min(row.count, row.allowed or row.count)))
  first_free = first_free or limit > 0 and at
end

local turns = first_free and not is_stopped and call('EXISTS', ALARMS, TURNS, REOPENINGS) > 0 and load_turns()
if turns and not turns.answer_alarms(turns.read_policy(ARGV[first_free + 11])) then
  return reply({})
end

local function is_suspect(record, max_attempts)
  return record.expiries and (record.expiries >= SUSPECT_EXPIRIES or record.attempts + 1 >= tonumber(max_attempts))
end

-- How many of a band's first due members are suspects to pass over.
local passed_bytes = 0
local function count_passed(band)
  local count = 0
  while ARGV[FIRST_ARG + 6] == 'pass' and passed_bytes < MOST_PASSED_BYTES do
    local member = call('ZRANGE', PENDING, score_text(band), score_text(band + now), 'BYSCORE', 'LIMIT', count, '1')[1]
    local packed = member and call('HGET', TASKS, id_of(PENDING, member))
    if not is_record(packed) or not is_suspect(decode(packed), ARGV[FIRST_ARG + 3]) then
      break
    end
    count, passed_bytes = count + 1, passed_bytes + math.max(#packed, STEP_BYTES / STEP)
  end
  return count
end

-- The due members of PENDING in order of delivery, with one more than the limit if there is one.
-- `sources` says how many came from each band, and `wake` is when the first of the rest is due.
local members, sources, wake = {}, {}, math.huge
for band, first_due in bands(0) do
  if is_stopped then
    break
  end
  if first_due <= now then
    local passed, wanted = count_passed(band), score_text(limit + 1 - #members)
    local found = call('ZRANGE', PENDING, score_text(band), score_text(band + now), 'BYSCORE', 'LIMIT', score_text(passed), wanted)
    sources[#sources + 1] = { band = band, passed = passed, before = #members, count = #found }
    for _, member in ipairs(found) do
      members[#members + 1] = member
    end
    if #members > limit then
      break
    end
    local later = call('ZRANGE', PENDING, band + now + 1, band + BAND - 1, 'BYSCORE', 'LIMIT', '0', '1', 'WITHSCORES')
    first_due = later[2] and later[2] % BAND or math.huge
  end
  wake = math.min(wake, first_due)
end

local ids = {}
for index = 1, math.min(#members, limit) do
  ids[index] = members[index]:sub(8)
end
local stored, taken = fetch(ids), 0
local set, listed, length, has_lost = {}, {}, 0, false

-- How many tasks came from groups, and whether the groups have had this run's share of work.
local served, is_spent = 0, false

-- The first turn, if it comes before the next task that has no group.
local function turn_ahead()
  local turn, packed = turns.first(limit + 1), stored[taken + 1]
  if not turn or taken == #members then
    return turn
  elseif packed and #packed >= WAITING_BYTES then
    local _, arrival, priority, due = unpack_from(WAITING, packed)
    return turns.is_before(turn, { score = (255 - priority) * BAND + due, arrival = arrival }) and turn
  end
end

-- Adds a turn's task to `result`, if it may start. False if the row must stop before it.
local function take_turn(turn, row, expiry, result)
  local token, _, max_attempts, remember, keep_dead, on_suspect = unpack(ARGV, row.at + 1, row.at + 6)
  local task, packed, record = turns.check(turn, row.policy)
  if task and is_suspect(record, max_attempts) then
    if on_suspect == 'pass' and passed_bytes < MOST_PASSED_BYTES then
      passed_bytes = passed_bytes + math.max(#packed, STEP_BYTES / STEP)
      turns.pass(turn)
      return true
    elseif on_suspect ~= 'claim' then
      return false
    end
    append(result[3], (#result - 3) / 2)
  end
  if task then
    open(task.id, packed, false, record)
    record.state, record.token, record.expiry, record.claimed = IS_LEASED, token, expiry, now_us
    record.max_attempts, record.remember, record.keep_dead = max_attempts, remember, keep_dead
    record.attempts, record.instance, served = record.attempts + 1, ARGV[row.at + 12], served + 1
    turns.serve(turn, task, record, row.policy)
    append(result, { task.id, turn.name }, packed)
  end
  is_spent = turns.is_spent()
  return true
end

-- Leases the next tasks for one row, and returns its result without the wait.
local function claim(row, count, token, lease_ms, max_attempts, remember, keep_dead, on_suspect)
  local expiry, suspects = due_time(1, lease_ms * 1000), {}
  local instance, score = ARGV[row.at + 12], score_text(expiry)
  local lease = pack(LEASE .. HOLDER, IS_LEASED, token, expiry, max_attempts, remember, keep_dead, now_us, 0, #instance, instance)
  local result, size, full_size = { false, 0, suspects }, 3, 3 + 2 * count
  row.policy = turns and turns.read_policy(ARGV[row.at + 11])
  while size < full_size do
    while turns and size < full_size and not is_spent do
      local turn = turn_ahead()
      if not turn then
        break
      elseif not take_turn(turn, row, expiry, result) then
        result[2] = FOR_SUSPECT
        return result
      end
      size = #result
    end
    if taken == #stored or size == full_size or is_spent then
      break
    end
    local id, packed = ids[taken + 1], stored[taken + 1]
    local state, arrival, extras_length, _
    if packed and #packed >= WAITING_BYTES then
      state, arrival, _, _, _, _, extras_length = unpack_from(WAITING, packed)
    end
    -- If its record was lost and the id added again, the old member has the old due time.
    if state ~= IS_WAITING or arrival ~= unpack_from('>I7', members[taken + 1]) then
      report('lost', id)
      has_lost = true
    else
      if extras_length > 0 and is_suspect(decode(packed), max_attempts) then
        -- The next claim passes over one that has come to the front by then.
        if on_suspect == 'stop' or on_suspect == 'pass' then
          result[2] = FOR_SUSPECT
          break
        end
        append(suspects, (size - 3) / 2)
      end
      set[length + 1], set[length + 2], listed[length + 1], listed[length + 2] = id, lease .. packed, score, id
      result[size + 1], result[size + 2] = id, packed
      size, length, wake = size + 2, length + 2, expiry < wake and expiry or wake
    end
    taken = taken + 1
  end
  return result
end

-- `counted` tasks were taken under rate limits, of which `rate` and `window` are the widest.
local results, counted, rate, window = {}, 0, 0, 0
for _, row in ipairs(rows) do
  local count = row.rate and math.min(row.count, row.allowed - counted) or row.count
  local result = { false, row.stops and FOR_SCHEDULE or 0, {} }
  row.is_held = count <= 0
  if not row.stops and not row.is_held then
    result = claim(row, count, unpack(ARGV, row.at + 1, row.at + 6))
    if not result[4] and result[2] == 0 and (taken < #members or is_spent) then
      -- Large or lost records used up this run. The row must be sent again, not told that nothing is due.
      break
    end
  end
  if row.rate and result[4] then
    counted, rate, window = counted + (#result - 3) / 2, math.max(rate, row.rate), math.max(window, row.window)
  end
  results[#results + 1] = result
end

-- The members that were taken lie together in each band, and a range is quicker to remove than
-- its members. Going backwards keeps the ranks right.
local commands = { { 'HSET', TASKS, set }, { 'ZADD', LEASED, listed } }
for index = #sources, 1, -1 do
  local source = sources[index]
  local count = math.min(source.count, taken - source.before)
  if count > 0 then
    local first = call('ZCOUNT', PENDING, '-inf', score_text(source.band - 1)) + source.passed
    commands[#commands + 1] = { 'ZREMRANGEBYRANK', PENDING, { score_text(first), score_text(first + count - 1) } }
  end
end
if counted > 0 then
  log_claim(commands, counted, rate, window)
end
write(commands)

local has_backlog = taken < #members
if turns then
  has_backlog = has_backlog or turns.first(1)
  wake = math.min(wake, turns.save())
end

-- A whole key may have been lost, so clear many more members than this claim asked for.
if has_lost then
  local band = sources[1].band
  open_listed(PENDING, call('ZRANGE', PENDING, band, band + now, 'BYSCORE', 'LIMIT', 0, STEP))
end

if has_more_to_forget or has_backlog then
  wake = now
else
  wake = math.min(wake, tonumber(call('ZRANGE', LEASED, '0', '0', 'WITHSCORES')[2]) or math.huge)
end
-- Another instance may be free to run the suspects. Of a backlog they have all heard already.
if taken + served > 0 and (passed_bytes > 0 or not has_backlog) then
  announce(passed_bytes > 0 and now or math.min(wake, next_schedule('0')), true)
end
for index, result in ipairs(results) do
  local row = rows[index]
  local wake_us = math.min(row.is_held and row.again or wake * 1000, row.schedule * 1000)
  result[1] = wake_us < math.huge and math.max(0, wake_us - now_us)
end
return reply(results)
