-- How a record is stored. Each starts with its state. `packed.rs` reads and writes the same layout.
--
--   waiting  WAITING, then extras and the body
--   leased   LEASE, then HOLDER, then the waiting record as it was before the claim
--   dead     DEATH, then a waiting record
--   done     FINISH, then the version, `moved`, the group and the failures, as far as they are needed
--
-- So the usual calls read a few bytes at the front of a record, and never take it apart. The body is
-- the headers and the payload, which no script looks into. Extras are the fields that most tasks lack.
--
-- Three times are in microseconds, so that a bulk call can tell what changed after it began: `claimed`,
-- `ended`, and `moved`, which is when a task came back to the state that it is in. `expiries` is false
-- rather than 0, and `renewed` is in milliseconds. `failures` stays packed, as `server/failures.rs` describes.

local pack, unpack_from = struct.pack, struct.unpack

-- State, arrival, priority, due time, attempts, version, the length of the extras.
local WAITING = '>BI7BI6I4c8I4'
-- State, token, end of the lease, maximum attempts, retention if done, retention if dead, claimed.
local LEASE = '>Bc8I6I4I6I6I7'
-- Zero, and the instance behind its length. A lease from format 2 lacks it.
local HOLDER = '>BBc0'
-- State, end of retention, ended.
local DEATH = '>BI6I7'
-- State, end of retention, ended, last ending, priority, due time, attempts.
local FINISH = '>BI6I7c5BI6I4'
local WAITING_BYTES, LEASE_BYTES = 31, 38
-- A done record that is longer goes on with its group behind its length, and its failures.
local DONE_BYTES = 45

local VERSION_ZERO, NO_ENDING = '\0\0\0\0\0\0\0\0', '\0\0\0\0\0'

-- A record as a table. Its `successor` and `earlier` are records too.
local function decode(packed)
  local record = { state = packed:byte() }
  local state, at, _ = record.state, 1
  if state == IS_DONE then
    _, record.forget, record.ended, record.last_ending, record.priority, record.due, record.attempts, at =
      unpack_from(FINISH, packed)
    record.version = at <= #packed and packed:sub(at, at + 7) or VERSION_ZERO
    local moved = #packed >= DONE_BYTES and unpack_from('>I7', packed, at + 8)
    record.moved = moved ~= 0 and moved
    if #packed > DONE_BYTES then
      local group, failures_at = unpack_from('>Hc0', packed, DONE_BYTES + 1)
      record.group, record.failures = group ~= '' and group or nil, failures_at <= #packed and packed:sub(failures_at)
    end
    return record
  elseif state == IS_LEASED then
    _, record.token, record.expiry, record.max_attempts, record.remember, record.keep_dead, record.claimed, at =
      unpack_from(LEASE, packed)
    if packed:byte(at) == 0 then
      _, record.instance, at = unpack_from(HOLDER, packed, at)
    end
  elseif state == IS_DEAD then
    _, record.forget, record.ended, at = unpack_from(DEATH, packed)
  end
  local extras_length
  _, record.arrival, record.priority, record.due, record.attempts, record.version, extras_length, at =
    unpack_from(WAITING, packed, at)
  record.body = packed:sub(at + extras_length)
  if extras_length > 0 then
    local extras = cmsgpack.unpack(packed:sub(at, at + extras_length - 1))
    record.fell_due, record.error, record.last_ending, record.moved = extras[1], extras[2], extras[3], extras[6]
    record.expiries, record.renewed, record.group, record.keeps_turn = extras[7], extras[8], extras[9] or nil, extras[10]
    record.failures = extras[11]
    record.earlier, record.successor = extras[4] and decode(extras[4]), extras[5] and decode(extras[5])
  end
  if state == IS_LEASED then
    record.attempts = math.min(record.attempts + 1, 2 ^ 32 - 1)
  end
  return record
end

local function encode(record)
  local state, attempts, front, extras = record.state, record.attempts, '', ''
  if state == IS_DONE then
    local ending, version = record.last_ending or NO_ENDING, record.version
    local group = record.group or ''
    local last = (record.group or record.failures) and pack('>Hc0c0', #group, group, record.failures or '')
    local rest = (record.moved or last) and pack('>c8I7c0', version, record.moved or 0, last or '')
    return pack(FINISH, state, record.forget, record.ended, ending, record.priority, record.due, attempts)
      .. (rest or version == VERSION_ZERO and '' or version)
  elseif state == IS_LEASED then
    front = pack(
      LEASE, state, record.token, record.expiry, record.max_attempts, record.remember, record.keep_dead, record.claimed)
      .. (record.instance and pack(HOLDER, 0, #record.instance, record.instance) or '')
    attempts = attempts - 1
  elseif state == IS_DEAD then
    front = pack(DEATH, state, record.forget, record.ended)
  end
  if record.fell_due or record.error or record.last_ending or record.earlier or record.successor or record.moved
    or record.expiries or record.renewed or record.group or record.failures
  then
    extras = cmsgpack.pack({
      record.fell_due or false, record.error or false, record.last_ending or false,
      record.earlier and encode(record.earlier) or false, record.successor and encode(record.successor) or false,
      record.moved or false, record.expiries or false, record.renewed or false,
      record.group or false, record.keeps_turn or false, record.failures or nil,
    })
  end
  local waiting = pack(WAITING, IS_WAITING, record.arrival, record.priority, record.due, attempts, record.version, #extras)
  return front .. waiting .. extras .. record.body
end

-- Whether `decode` can read it. Anything else counts as lost.
local function is_record(packed)
  return packed and #packed >= SHORTEST_RECORD and packed:byte() <= IS_DEAD
end

-- A score as text, which the server reads faster than a Lua number.
local function score_text(score)
  return string.format('%d', score)
end

-- The member and the score of a waiting task in PENDING.
local function pending_entry(id, arrival, priority, due, group)
  return pack('>I7c0', arrival, id), score_text((group and GROUPED or 0) + (255 - priority) * BAND + due)
end

-- MEMBERS has every task of every group, in the order of these fields: the name's length, the name, the lane,
-- the due time or the end of the lease, arrival, priority, id. Each priority has a lane, from DUE_LANE on.
local MEMBER = '>Hc0HI6I7Bc0'
local LEASED_LANE, KEPT_LANE, DUE_LANE, ENDED_LANE = 0, 1, 2, 258

local function group_member(id, record)
  local group, state, priority = record.group, record.state, record.priority
  if state == IS_WAITING then
    local lane = record.keeps_turn and KEPT_LANE or DUE_LANE + 255 - priority
    return pack(MEMBER, #group, group, lane, record.due, record.arrival, priority, id)
  elseif state == IS_LEASED then
    return pack(MEMBER, #group, group, LEASED_LANE, record.expiry, 0, 0, id)
  end
  return pack(MEMBER, #group, group, ENDED_LANE, 0, 0, 0, id)
end

local function id_of(key, member)
  return key == PENDING and member:sub(8) or member
end

-- DONE is a log. Each member lists the ids whose retention ends at one time, which is its score.
local function log_entry(forget, ids)
  return pack('>I6c0', forget, cmsgpack.pack(ids))
end

local function logged_ids(member)
  return cmsgpack.unpack(member:sub(7))
end
