-- Reading a group's tasks from MEMBERS. `group_member` in `layout.lua` says what an entry holds.

-- Where a lane starts, as a bound of a range. `bracket` is '[' for a first bound, and '(' for a last.
local function lane_start(bracket, name, lane)
  return pack('>c1Hc0H', bracket, #name, name, lane)
end

-- Its `score` and `arrival` are its rank, if it is waiting.
local function read_member(name, member)
  local lane, at, arrival, priority, id_at = unpack_from('>HI6I7B', member, #name + 3)
  return { member = member, id = member:sub(id_at), lane = lane, at = at, arrival = arrival, score = (255 - priority) * BAND + at }
end

-- The record of a member, decoded. A member that its record does not bear out is dropped instead.
local function check_member(entry, packed)
  local id, record = entry.id, is_record(packed) and decode(packed)
  if record and record.group and group_member(id, record) == entry.member then
    return record
  end
  append(stale[MEMBERS], entry.member)
  local was_waiting = entry.lane ~= LEASED_LANE and entry.lane ~= ENDED_LANE
  if was_waiting and not (record and record.arrival == entry.arrival) then
    append(stale[PENDING], pack('>I7c0', entry.arrival, id))
    report('lost', id)
  end
end
