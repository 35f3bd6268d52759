-- Looking at groups. src/tasks/model/group.rs is the specification.
--
-- A claim keeps the groups that it meets as tables, and `save_groups` writes them all at once. A group's turn is
-- its `score` and `arrival`, which compare with a task's in PENDING.

-- Concurrency, the rate limit's count (0 for none), 1 if ordered, the rate limit's window in ms.
local POLICY = '>I4I4BI7'
-- In GROUPS: 1 if it is served, 1 if it has a turn, the turn. Then `counted`, in 6 bytes for each time.
local GROUP = '>BBI7I7'
local SCHEDULE_GROUP = '\239\191\191schedule:'

-- `groups` is by name, and `looked` lists those to save. `work` counts reads of MEMBERS, and bytes as their like.
local groups, looked, work = {}, {}, 0
-- About as long as a full run of any other script.
local MOST_WORK = 4 * STEP

local function read_policy(packed)
  local concurrency, rate, is_ordered, window = unpack_from(POLICY, packed)
  return { concurrency = concurrency, is_ordered = is_ordered == 1, rate = rate > 0 and rate, window = window }
end

local function policy_of(group, policy)
  return group.is_schedule and { concurrency = 1 } or policy
end

local function is_before(left, right)
  return left.score < right.score or left.score == right.score and left.arrival < right.arrival
end

local function load_groups(names)
  for index, packed in ipairs(names[1] and call('HMGET', GROUPS, unpack(names)) or {}) do
    local name = names[index]
    if not groups[name] then
      local served, has_turn, score, arrival, counted_at = 0, 0
      if packed then
        served, has_turn, score, arrival, counted_at = unpack_from(GROUP, packed)
        work = work + #packed * MOST_WORK / (4 * STEP_BYTES)
      end
      -- Every field is named here, so that the table need not grow.
      groups[name] = {
        name = name, packed = packed, is_schedule = name:sub(1, #SCHEDULE_GROUP) == SCHEDULE_GROUP, is_served = served == 1,
        score = has_turn == 1 and score, arrival = arrival, listed = has_turn == 1 and arrival,
        counted = packed and packed:sub(counted_at) or '', reopens = false, is_looked = false,
        leased = false, first_leased = false, kept = 0, first_kept = false, first_due = false,
        lease_end = math.huge, next_due = math.huge,
      }
    end
  end
end

-- The first task from this bound on that has not ended.
local function next_member(group, from)
  local name = group.name
  local member = call('ZRANGE', MEMBERS, from, lane_start('(', name, ENDED_LANE), 'BYLEX', 'LIMIT', '0', '1')[1]
  work = work + 1
  return member and read_member(name, member) or false
end

-- Goes through the lanes from `entry` on, until one has a task that is due. No task after that one matters
-- until it has gone, so none needs an alarm.
local function find_due(group, entry)
  while entry and entry.at > now do
    group.next_due = math.min(group.next_due, entry.at)
    entry = next_member(group, lane_start('[', group.name, entry.lane + 1))
  end
  group.first_due = entry
end

local function read_members(group, policy)
  local name = group.name
  local entry = next_member(group, lane_start('[', name, LEASED_LANE))
  group.leased = 0
  if entry and entry.lane == LEASED_LANE then
    group.leased = call('ZLEXCOUNT', MEMBERS, '[' .. entry.member, lane_start('(', name, KEPT_LANE))
    group.first_leased, group.lease_end = entry, entry.at
    entry = group.leased < policy.concurrency and next_member(group, lane_start('[', name, KEPT_LANE))
  end
  if entry and entry.lane == KEPT_LANE then
    group.kept, group.first_kept = call('ZLEXCOUNT', MEMBERS, '[' .. entry.member, lane_start('(', name, DUE_LANE)), entry
    entry = next_member(group, lane_start('[', name, DUE_LANE))
  end
  find_due(group, entry)
end

-- Goes on from a task that `look` gave, as MEMBERS will be once the claim is saved.
local function drop_member(group, entry, policy)
  local following = group.leased < policy.concurrency and next_member(group, '(' .. entry.member)
  if entry.lane == KEPT_LANE then
    group.kept, group.first_kept = group.kept - 1, following and following.lane == KEPT_LANE and following
  else
    find_due(group, following)
  end
end

-- Splits the times in `counted` into those up to `limit`, and the rest.
local function split_counted(counted, limit)
  local low, high = 0, #counted / 6
  while low < high do
    local middle = math.floor((low + high) / 2)
    if unpack_from('>I6', counted, 6 * middle + 1) <= limit then
      low = middle + 1
    else
      high = middle
    end
  end
  return counted:sub(1, 6 * low), counted:sub(6 * low + 1)
end

-- Whether the rate limit allows a claim.
local function check_rate(group, policy)
  local counted, _ = group.counted
  if counted ~= '' and unpack_from('>I6', counted) <= now then
    _, counted = split_counted(counted, now)
  end
  if policy.rate and counted ~= '' and unpack_from('>I6', counted, #counted - 5) > now + policy.window + CLOCK_SLACK then
    -- The clock has been set back, so those claims count as made now.
    local before, ahead = split_counted(counted, now + policy.window)
    counted = before .. pack('>I6', now + policy.window):rep(#ahead / 6)
  end
  local is_open = not policy.rate or #counted < 6 * policy.rate
  group.counted = counted
  group.reopens = counted ~= '' and unpack_from('>I6', counted, #counted + 1 - 6 * (is_open and 1 or policy.rate))
  return is_open
end

-- Works out the turn, and gives the task that may start.
local function look(group, policy, stamp)
  if not group.leased then
    read_members(group, policy)
  end
  if not group.is_looked then
    looked[#looked + 1], group.is_looked = group, true
  end
  local is_open, holders, kept = check_rate(group, policy), group.leased + group.kept, group.first_kept
  group.is_served = group.is_served and (holders > 0 or group.first_due ~= false)
  local task = is_open and holders < policy.concurrency and group.first_due
  if kept and kept.at > now then
    group.next_due = math.min(group.next_due, kept.at)
  elseif kept and is_open and group.leased < policy.concurrency and not (task and is_before(task, kept)) then
    task = kept
  end
  if not task then
    group.score = false
  elseif not group.is_served then
    group.score, group.arrival = task.score, task.arrival
  elseif group.score then
    group.score = task.score - task.at + group.score % BAND
  else
    -- Behind all that is due already.
    group.score, group.arrival = task.score - task.at + now, stamp
    number, must_write_meta = math.max(number, stamp), true
  end
  return task
end

-- The task that `look` gave has been leased until `expiry`.
local function serve(group, task, expiry, policy)
  group.is_served, group.score = true, false
  group.leased, group.lease_end = group.leased + 1, math.min(group.lease_end, expiry)
  drop_member(group, task, policy)
  if policy.rate then
    local counts_until = math.ceil(now_us / 1000) + policy.window
    local before, after = split_counted(group.counted, counts_until)
    group.counted = before .. pack('>I6', counts_until) .. after
    work = work + #group.counted * MOST_WORK / (4 * STEP_BYTES)
  end
end

-- `stray` has members of TURNS that no group accounts for. This must come before `commit`, which may bring
-- an alarm forward.
local function save_groups(stray)
  local set, unset, turns, alarms, silent, reopenings, open_names = {}, {}, {}, {}, {}, {}, {}
  for _, group in ipairs(looked) do
    local name, score = group.name, group.score
    local arrival = score and group.arrival
    local packed = (score or group.is_served or group.counted ~= '')
      and pack(GROUP, group.is_served and 1 or 0, score and 1 or 0, score or 0, arrival or 0) .. group.counted
    if packed and packed ~= group.packed then
      append(set, name, packed)
    elseif packed ~= group.packed then
      unset[#unset + 1] = name
    end
    if group.listed and group.listed ~= arrival then
      stray[#stray + 1] = pack('>I7c0', group.listed, name)
    end
    if score then
      append(turns, score_text(score), pack('>I7c0', arrival, name))
    end
    -- A lease that ends sets the alarm itself, unless it has been lost.
    local alarm = math.min(group.next_due, group.lease_end)
    if alarm < math.huge then
      append(alarms, score_text(alarm), name)
    else
      silent[#silent + 1] = name
    end
    if group.reopens then
      append(reopenings, score_text(group.reopens), name)
    else
      open_names[#open_names + 1] = name
    end
    group.packed, group.listed, group.is_looked = packed, arrival, false
  end
  write({
    { 'ZREM', TURNS, stray }, { 'ZADD', TURNS, turns }, { 'HSET', GROUPS, set }, { 'HDEL', GROUPS, unset },
    { 'ZADD', ALARMS, alarms }, { 'ZREM', ALARMS, silent }, { 'ZADD', REOPENINGS, reopenings }, { 'ZREM', REOPENINGS, open_names },
  })
  looked = {}
end
