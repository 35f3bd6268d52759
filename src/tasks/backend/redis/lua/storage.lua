-- Reading and writing the keys, in bounded steps.

-- The most leases that one script ends, and about the most done ids that it frees.
local STEP = 128
-- A read stops once it has this many bytes of records.
local STEP_BYTES = 2 ^ 20
-- Clients look for what is near every 5 s, so only a nearer time is worth announcing.
local NEAR_MS = 6000

-- The stored records of the first ids, with false for a missing one. It reads them all unless they
-- are large.
local function fetch(ids)
  local at_once = math.max(1, math.floor(STEP_BYTES / math.max(largest, 1)))
  if #ids <= at_once then
    return #ids > 0 and call('HMGET', TASKS, unpack(ids)) or {}
  end
  local stored, bytes = {}, 0
  while #stored < #ids and bytes < STEP_BYTES do
    for _, packed in ipairs(call('HMGET', TASKS, unpack(ids, #stored + 1, math.min(#stored + at_once, #ids)))) do
      stored[#stored + 1], bytes = packed, bytes + (packed and #packed or 0)
    end
  end
  return stored
end

-- Call this for each record that is new or has grown.
local function note_size(packed)
  if #packed > largest then
    largest, must_write_meta = #packed, true
  end
end

-- Runs commands, each given as a name, a key and a list of arguments. It skips those with none.
-- Redis does not undo a script that fails midway, so every permission is checked first.
local function write(commands)
  if IS_READ_ONLY then
    return
  end
  for _, command in ipairs(commands) do
    local name, key, first = command[1], command[2], command[3][1]
    if first and not redis.acl_check_cmd(name, key, unpack(command[3], 1, math.min(#command[3], 2))) then
      error(redis.error_reply('NOPERM the user may not run ' .. name .. ' on ' .. key))
    end
  end
  if must_write_meta then
    call('HSET', META, 'format', FORMAT, 'number', score_text(number), 'largest', score_text(largest),
      'listed', is_listed and '1' or '0')
    must_write_meta = false
  end
  for _, command in ipairs(commands) do
    if command[3][1] then
      call(command[1], command[2], unpack(command[3]))
    end
  end
end

local function append(list, first, second)
  local length = #list
  list[length + 1], list[length + 2] = first, second
end

-- The arguments of a ZADD to DONE, from a table of ids by the end of their retention.
local function log_entries(ids_by_time)
  local entries = {}
  for forget, ids in pairs(ids_by_time) do
    append(entries, score_text(forget), log_entry(forget, ids))
  end
  return entries
end

local function add_to_log(ids_by_time, forget, id)
  local ids = ids_by_time[forget] or {}
  ids[#ids + 1], ids_by_time[forget] = id, ids
end

-- Frees some of the done ids whose retention has ended. True if there may be more.
local function forget_lapsed()
  if not exists[DONE] then
    return false
  end
  local ids, entries, now_text = {}, 0, score_text(now)
  repeat
    local members = call('ZRANGE', DONE, '-inf', now_text, 'BYSCORE', 'LIMIT', score_text(entries), '2')
    for _, member in ipairs(members) do
      for _, id in ipairs(logged_ids(member)) do
        ids[#ids + 1] = id
      end
    end
    entries = entries + #members
  until #members < 2 or #ids >= STEP
  if entries == 0 then
    return false
  end

  -- An id may have been used again since it was logged.
  local stored, lapsed, members = fetch(ids), {}, {}
  for index, packed in ipairs(stored) do
    if packed and packed:byte() == IS_DONE and unpack_from('>xI6', packed) <= now then
      lapsed[#lapsed + 1] = ids[index]
      local record = #packed > DONE_BYTES and decode(packed)
      members[#members + 1] = record and record.group and group_member(ids[index], record) or nil
    end
  end
  -- The ids that were not read are logged again, in entries no larger than any other.
  local unread = {}
  for first = #stored + 1, #ids, STEP do
    append(unread, now_text, log_entry(now, { unpack(ids, first, math.min(first + STEP - 1, #ids)) }))
  end
  write({
    { 'ZREM', MEMBERS, members },
    { 'HDEL', TASKS, lapsed },
    { 'ZREMRANGEBYRANK', DONE, { 0, entries - 1 } },
    { 'ZADD', DONE, unread },
  })
  return #ids >= STEP or #unread > 0
end

-- Tells consumers when to look. With `is_exact` it is the next time that anything is due, and
-- otherwise the time of one task. `server/alarm.rs` says what they do with it.
local function announce(at, is_exact)
  if IS_READ_ONLY or not is_exact and at >= now + NEAR_MS then
    return
  end
  -- Only a hint, so a user who may not publish can still work.
  local listeners = redis.pcall('PUBSUB', 'SHARDNUMSUB', ARGV[1])[2] or 1
  if listeners > 0 then
    local wait_us = math.max(0, math.min(at, now + NEAR_MS) * 1000 - now_us)
    redis.pcall('SPUBLISH', ARGV[1], string.format('%d %d %d', wait_us, listeners, is_exact and 1 or 0))
  end
end
