-- Comes before every script. It loads records, lets time act on them, and writes back those
-- that changed. Nothing is written before `commit`, because a script that fails is not undone.
--
-- KEYS  meta, tasks, pending, leased, done, dead: docs/redis.md describes format 1
-- ARGV  the channel, '1' if every commit must write (so that WAIT has something to wait for),
--       then the script's own arguments

local META, TASKS, PENDING, LEASED, DONE, DEAD = unpack(KEYS)
local FIRST_ARG = 3
local FORMAT = 1
-- A pending score is (255 - priority) * BAND + due, which a double holds exactly.
local BAND = 2 ^ 45
-- Records that one script may expire or forget.
local STEP = 256
-- A script stops taking on records once it has read this much. It reads a few at a time.
local STEP_BYTES, CHUNK = 2 ^ 21, 16
-- Consumers look every 5 s unprompted, so only a nearer time is worth a message.
local NEAR_MS = 6000

-- A record is a MessagePack array with these fields, `false` where one is not set. A version is
-- two halves, since a Lua number cannot hold 64 bits.
local STATE, PRIORITY, DUE, ARRIVAL, VERSION_HIGH, VERSION_LOW = 1, 2, 3, 4, 5, 6
local ATTEMPTS, FELL_DUE, PAYLOAD, ERROR = 7, 8, 9, 10
-- The end of the lease or of retention; the lease; the done record that this version followed;
-- and how the last lease was ended, so that a repeated call is known.
local UNTIL, HOLD, EARLIER, RECEIPT = 11, 12, 13, 14
local TOKEN, MAX_ATTEMPTS, REMEMBER, SUCCESSOR = 1, 2, 3, 4
local IS_WAITING, IS_LEASED, IS_DONE, IS_DEAD = 0, 1, 2, 3

local function check_keys()
  local any
  for index, key in ipairs(KEYS) do
    local kind = redis.call('TYPE', key).ok
    if kind ~= 'none' then
      any = any or key
      if kind ~= (index <= 2 and 'hash' or 'zset') then
        return key
      end
    end
  end
  return nil, any
end

local meta = redis.pcall('HMGET', META, 'format', 'number')
local format = tonumber(meta[1])
if format and format > FORMAT then
  return redis.error_reply('DUEWHEEL the queue is in format ' .. format
    .. ', newer than format ' .. FORMAT .. ', which this duewheel reads')
end
local foreign, any = check_keys()
if foreign or (any and format ~= FORMAT) then
  return redis.error_reply('DUEWHEEL the key ' .. (foreign or any)
    .. ' was not written by duewheel, or the key ' .. META .. ' was deleted')
end

local time = redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- Arrivals and tokens. Following the clock keeps them from repeating after a loss of data.
local number = math.max(tonumber(meta[2]) or 0, now_us)
local must_write_meta = ARGV[2] == '1'
local function next_number()
  number, must_write_meta = number + 1, true
  return number
end

-- `kind` is 'after' or 'at'. A future time rounds up, so that it is never early.
local function due_time(kind, micros)
  local at = kind == 'after' and now_us + micros or tonumber(micros)
  return at > now_us and math.ceil(at / 1000) or math.floor(at / 1000)
end

-- Rules that several scripts share.

local function finish(record, forget)
  record[STATE], record[UNTIL] = IS_DONE, forget
  record[PAYLOAD], record[ERROR], record[HOLD], record[EARLIER] = false, false, false, false
  return record
end

-- However the old version ended, it counts as done from now on, so it never runs again.
local function supersede(old, new, forget)
  new[EARLIER], new[RECEIPT] = finish(old, forget), old[RECEIPT]
  return new
end

-- Ends a lease at the time `at`. Unless a successor takes over, `ending(record, hold)` says how.
local function end_lease(record, at, ending)
  local hold = record[HOLD]
  record[HOLD], record[UNTIL] = false, false
  if hold[SUCCESSOR] then
    return supersede(record, hold[SUCCESSOR], at + hold[REMEMBER])
  end
  ending(record, hold)
  return record
end

local function retry(record, hold, due, reason)
  record[ERROR] = reason or record[ERROR]
  if record[ATTEMPTS] < hold[MAX_ATTEMPTS] then
    record[STATE], record[DUE] = IS_WAITING, due
  else
    record[STATE], record[ERROR] = IS_DEAD, record[ERROR] or 'out of attempts'
  end
end

-- The job that has yet to run: the waiting one, or a lease's successor.
local function pending_job(record)
  return record and (record[STATE] == IS_WAITING and record
    or record[STATE] == IS_LEASED and record[HOLD][SUCCESSOR])
end

local function has_fallen_due(job)
  return job[FELL_DUE] or job[DUE] <= now
end

-- Loading and saving. `held[id]` is the record, or false if the id is free.

local held, loaded, bytes_read = {}, {}, 0
-- Pairs of a word and an id, for the caller to log.
local events = {}

local function lapse(id, record)
  if not record[UNTIL] or record[UNTIL] > now then
    return record
  elseif record[STATE] == IS_DONE then
    return false
  end
  events[#events + 1] = { 'expired', id }
  return end_lease(record, record[UNTIL], function(_, hold)
    retry(record, hold, record[DUE], 'the lease expired')
  end)
end

-- The sorted set that lists a record, with its member and score there.
local function listing(id, record)
  local state = record[STATE]
  if state == IS_WAITING then
    local member = struct.pack('>I7', record[ARRIVAL]) .. id
    return PENDING, member, (255 - record[PRIORITY]) * BAND + record[DUE]
  elseif state == IS_DEAD then
    return DEAD, id, record[ARRIVAL]
  end
  return state == IS_LEASED and LEASED or DONE, id, record[UNTIL]
end

local function id_of(key, member)
  return key == PENDING and string.sub(member, 8) or member
end

local function load_chunk(ids, first, last)
  for index, packed in ipairs(redis.call('HMGET', TASKS, unpack(ids, first, last))) do
    local id = ids[first + index - 1]
    if held[id] == nil then
      local record = packed and cmsgpack.unpack(packed)
      bytes_read = bytes_read + (packed and #packed or 0)
      loaded[#loaded + 1] = record and { id, packed, listing(id, record) } or { id, false }
      held[id] = record and lapse(id, record)
    end
  end
end

-- Returns how many of the ids it loaded: the first few at least, and all unless they are large.
local function load(ids, budget)
  local count, most = 0, bytes_read + (budget or STEP_BYTES)
  while count < #ids and bytes_read < most do
    local last = math.min(count + CHUNK, #ids)
    load_chunk(ids, count + 1, last)
    count = last
  end
  return count
end

-- Loads up to `limit` records whose lease or retention has run out. True if there may be more.
local function load_lapsed(key, limit)
  local ids = redis.call('ZRANGE', key, '-inf', now, 'BYSCORE', 'LIMIT', 0, limit)
  return load(ids) < #ids or #ids == limit
end

local function append(lists, key, first, second)
  local list = lists[key] or {}
  list[#list + 1] = first
  list[#list + 1] = second
  lists[key] = list
end

-- `writes` has the arguments for each command and key. Stopping halfway would lose tasks, so
-- every permission is checked first.
local function send(writes)
  for command, lists in pairs(writes) do
    for key, list in pairs(lists) do
      if not redis.acl_check_cmd(command, key, list[1], list[2] or list[1]) then
        error(redis.error_reply('NOPERM the user may not run ' .. command .. ' on ' .. key))
      end
    end
  end
  for command, lists in pairs(writes) do
    for key, list in pairs(lists) do
      redis.call(command, key, unpack(list))
    end
  end
end

-- One command for each key and kind of change: far cheaper than one for each record.
local function commit()
  local set, unset, listed, unlisted, is_near = {}, {}, {}, {}, false
  for _, old in ipairs(loaded) do
    local id, old_packed, old_key, old_member = old[1], old[2], old[3], old[4]
    local record = held[id]
    local packed = record and cmsgpack.pack(record)
    if packed ~= old_packed then
      local key, member, score
      if record then
        key, member, score = listing(id, record)
        append(set, TASKS, id, packed)
        append(listed, key, score, member)
        is_near = is_near or (key == PENDING or key == LEASED) and score % BAND < now + NEAR_MS
        if key == DEAD then
          events[#events + 1] = { 'dead', id }
        end
      else
        append(unset, TASKS, id)
      end
      if old_key and (old_key ~= key or old_member ~= member) then
        append(unlisted, old_key, old_member)
      end
    end
  end
  if must_write_meta then
    redis.call('HSET', META, 'format', FORMAT, 'number', number)
  end
  send({ HSET = set, HDEL = unset, ZADD = listed, ZREM = unlisted })
  if is_near then
    -- Only a hint, so a user who may not publish can still work.
    redis.pcall('SPUBLISH', ARGV[1], '')
  end
  held, loaded = {}, {}
end

-- Every script ends here.
local function reply(results)
  commit()
  return { results, events }
end

-- For a script whose arguments are rows of `width` values, each starting with an id. `rule` is
-- given a row and returns its result. Rows beyond the budget get none, and are sent again.
local function for_each_row(width, rule, budget)
  local ids, results = {}, {}
  for at = FIRST_ARG, #ARGV, width do
    ids[#ids + 1] = ARGV[at]
  end
  for row = 1, load(ids, budget) do
    local at = FIRST_ARG + (row - 1) * width
    results[row] = rule(unpack(ARGV, at, at + width - 1))
  end
  return results
end
