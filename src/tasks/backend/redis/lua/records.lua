-- Loads records, and saves those that a script changed. Nothing is written before `commit`,
-- because Redis does not undo a script that fails midway.

-- The most records that one script may expire or forget.
local STEP = 256
-- A script stops loading records once it has read STEP_BYTES. It reads CHUNK at a time.
local STEP_BYTES, CHUNK = 2 ^ 21, 16
-- Consumers look every 5 s unprompted, so only a nearer time is worth a wake-up.
local NEAR_MS = 6000

-- `records[id]` is the record to change, or false if the id is free. `loaded` has each as it was.
local records, loaded, bytes_read = {}, {}, 0

-- The sorted set that lists a record, with its member and score there.
local function index_entry(id, record)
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
    if records[id] == nil then
      local record = packed and cmsgpack.unpack(packed)
      bytes_read = bytes_read + (packed and #packed or 0)
      loaded[#loaded + 1] = record and { id, packed, index_entry(id, record) } or { id, false }
      records[id] = record and apply_time(id, record)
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
local function load_expired(key, limit)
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
    local record = records[id]
    local packed = record and cmsgpack.pack(record)
    if packed ~= old_packed then
      local key, member, score
      if record then
        key, member, score = index_entry(id, record)
        append(set, TASKS, id, packed)
        append(listed, key, score, member)
        is_near = is_near or (key == PENDING or key == LEASED) and score % BAND < now + NEAR_MS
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
  records, loaded = {}, {}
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
