-- Records as tables, for the rules to change. `commit` saves the changes, with their index entries.

-- `records[id]` is the record to change, or false if the id is free. `opened` has each as it was.
local records, opened = {}, {}
-- Members of the sorted sets that no record accounts for.
local stale = { [PENDING] = {}, [LEASED] = {}, [DEAD] = {}, [MEMBERS] = {} }

-- The sorted set that lists a record, with its member and score there. A done record is in none.
local function index_entry(id, record)
  if record.state == IS_WAITING then
    return PENDING, pending_entry(id, record.arrival, record.priority, record.due, record.group)
  elseif record.state == IS_LEASED then
    return LEASED, id, score_text(record.expiry)
  elseif record.state == IS_DEAD then
    return DEAD, id, score_text(record.forget)
  end
end

-- Puts a stored record in `records`. With `relist`, its index entry is written even if the record
-- does not change, which mends one that was lost. `decoded` spares decoding it again.
local function open(id, packed, relist, decoded)
  if records[id] == nil then
    local record = decoded or is_record(packed) and decode(packed) or false
    local old = { id = id, packed = record and packed, relist = relist }
    if record then
      old.key, old.member = index_entry(id, record)
      if record.group then
        old.group, old.group_member = record.group, group_member(id, record)
        old.holds_place = record.state == IS_LEASED or record.keeps_turn
      end
    end
    opened[#opened + 1], records[id] = old, record and apply_time(id, record)
  end
end

-- Opens the records of the first members of a sorted set. Returns the ids of those that it rightly
-- lists, and how many members it reached. The others are dropped from the set. With a `filter`, it
-- opens only those that this chooses, and stops at `limit` of them.
local function open_listed(key, members, filter, limit)
  local ids, listed = {}, {}
  for index, member in ipairs(members) do
    ids[index] = id_of(key, member)
  end
  local stored = fetch(ids)
  for index, packed in ipairs(stored) do
    local id, member = ids[index], members[index]
    if #listed == limit then
      return listed, index - 1
    elseif not filter or filter(id, packed) then
      local record = is_record(packed) and decode(packed)
      local own_key, own_member = index_entry(id, record or {})
      if own_key == key and own_member == member then
        open(id, packed, key == LEASED, record)
        listed[#listed + 1] = id
      else
        append(stale[key], member)
        report('lost', id)
      end
    end
  end
  return listed, #stored
end

-- Notes what a change means for the groups that an id was and is in. The alarms are those of `alarms` in
-- src/tasks/model/group.rs. True if a place has come free.
local function regroup(old, record, joined, left, alarms)
  local member = record and record.group and group_member(old.id, record)
  if member and (member ~= old.group_member or old.relist) then
    append(joined, '0', member)
  end
  if member ~= old.group_member then
    left[#left + 1] = old.group_member
  end
  -- A claim sees to its own group, and a renewal changes nothing.
  if record and record.state == IS_LEASED then
    return false
  end
  if old.group and (old.key == PENDING or old.key == LEASED) then
    append(alarms, '0', old.group)
  end
  if member and record.state == IS_WAITING then
    append(alarms, score_text(record.due), record.group)
  end
  return old.holds_place
end

local function commit()
  local set, unset, logged, earliest = {}, {}, {}, math.huge
  local listed, unlisted = { [PENDING] = {}, [LEASED] = {}, [DEAD] = {} }, stale
  -- An alarm is only ever brought forward.
  local joined, left, alarms = {}, stale[MEMBERS], { 'LT' }
  for _, old in ipairs(opened) do
    local id, record = old.id, records[old.id]
    record = unless_forgotten(record)
    local packed, key, member, score = record and encode(record), index_entry(id, record or {})
    local is_changed = packed ~= old.packed
    if is_changed and record then
      append(set, id, packed)
      note_size(packed)
      if record.state == IS_DONE then
        add_to_log(logged, record.forget, id)
      elseif key ~= DEAD then
        earliest = math.min(earliest, key == PENDING and record.due or record.expiry)
      end
    elseif is_changed then
      append(unset, id)
    end
    if key and (is_changed or old.relist) then
      append(listed[key], score, member)
    end
    if old.key and (old.key ~= key or old.member ~= member) then
      append(unlisted[old.key], old.member)
    end
    if (old.group or record and record.group) and (is_changed or old.relist) and regroup(old, record, joined, left, alarms) then
      earliest = now
    end
  end
  local commands = {
    { 'ZREM', PENDING, unlisted[PENDING] }, { 'ZREM', LEASED, unlisted[LEASED] }, { 'ZREM', DEAD, unlisted[DEAD] },
    { 'ZADD', PENDING, listed[PENDING] }, { 'ZADD', LEASED, listed[LEASED] }, { 'ZADD', DEAD, listed[DEAD] },
    { 'ZADD', DONE, log_entries(logged) }, { 'HSET', TASKS, set }, { 'HDEL', TASKS, unset },
  }
  if joined[1] or left[1] or alarms[2] then
    -- A key of the wrong type must fail the script before these writes.
    call('ZCARD', MEMBERS)
    call('ZCARD', ALARMS)
    append(commands, { 'ZREM', MEMBERS, left }, { 'ZADD', MEMBERS, joined })
    append(commands, { 'ZADD', ALARMS, alarms[2] and alarms or {} })
  end
  write(commands)
  announce(earliest)
  records, opened, stale = {}, {}, { [PENDING] = {}, [LEASED] = {}, [DEAD] = {}, [MEMBERS] = {} }
end

-- Every script ends here.
local function reply(results)
  if opened[1] or must_write_meta or stale[PENDING][1] or stale[LEASED][1] or stale[DEAD][1] or stale[MEMBERS][1] then
    commit()
  end
  return { results, IS_READ_ONLY and {} or events }
end

-- For a script whose arguments are rows of `width` values, each starting with an id. `rule` is given
-- a row and returns its result. Rows beyond the budget of bytes get none, and are sent again.
--
-- A `shortcut` first deals with the usual rows, without decoding. It is given the ids and their stored
-- records, and sets `results[row]` and `written[id]`, the new stored record, for each that it takes.
local function for_each_row(width, rule, shortcut, relist)
  local ids, results, written = {}, {}, {}
  for row = 1, (#ARGV - FIRST_ARG + 1) / width do
    ids[row] = ARGV[FIRST_ARG + (row - 1) * width]
  end
  local stored = fetch(ids)
  if shortcut then
    shortcut(ids, stored, results, written)
  end
  for row = 1, #stored do
    if results[row] == nil then
      local id, at = ids[row], FIRST_ARG + (row - 1) * width
      open(id, written[id] == nil and stored[row] or written[id], relist)
      results[row] = rule(unpack(ARGV, at, at + width - 1))
    end
  end
  return results
end

-- The result of a call that an unfinished copy refuses.
local function copying()
  return redis.status_reply('COPYING')
end

-- As `for_each_row`, for such calls.
local function change_each_row(width, ...)
  return copy_marker and for_each_row(width, copying) or for_each_row(width, ...)
end
