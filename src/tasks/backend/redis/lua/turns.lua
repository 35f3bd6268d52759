-- A claim's way through the groups: first those whose alarms have come, and then their turns in order.
-- It ends the function `load_turns`, which `scripts.rs` makes of it and the two files before it.

-- The most groups that are read at once. One under a high rate limit can be 60 kB.
local GROUPS_AT_ONCE = 32
-- With this many, claims go on. Otherwise a flood of new groups could outrun the looks, and stop the whole queue.
local ENOUGH_TURNS = 4096

-- Looks at some of the groups whose alarms have come. False if the claim must wait for more.
local function answer_alarms(policy)
  local names, is_finished, stamp = {}, true, number + 1
  local function find(key, first, last)
    local found = call('ZRANGE', key, first, last, 'BYSCORE', 'LIMIT', '0', score_text(2 * STEP))
    for _, name in ipairs(found) do
      names[#names + 1] = name
    end
    is_finished = is_finished and #found < 2 * STEP
  end
  find(ALARMS, '-inf', score_text(now))
  find(REOPENINGS, '-inf', score_text(now))
  if policy.rate then
    find(REOPENINGS, score_text(now + policy.window + CLOCK_SLACK + 1), '+inf')
  end
  for index, name in ipairs(names) do
    if not groups[name] then
      load_groups({ unpack(names, index, math.min(index + GROUPS_AT_ONCE - 1, #names)) })
    end
    local group = groups[name]
    look(group, policy_of(group, policy), stamp)
    -- Every lease that LEASED knows to have expired has been ended, so this one was lost from there or from TASKS.
    if group.lease_end <= now then
      local entry = group.first_leased
      local packed = call('HGET', TASKS, entry.id)
      if check_member(entry, packed) then
        open(entry.id, packed)
      end
      is_finished, work = false, work + #(packed or '') * MOST_WORK / STEP_BYTES
    end
    if work >= MOST_WORK and index < #names then
      is_finished = false
      break
    end
  end
  if names[1] then
    save_groups({})
  end
  work = 0
  return is_finished or call('ZCARD', TURNS) >= ENOUGH_TURNS
end

-- Nothing is written until the end, so the turns are those of TURNS, a page at a time, and the `fresh` ones
-- that this claim has made.
local turns = { page = {}, at = 1, rank = 0, has_more = true, fresh = {}, stray = {} }

-- `wanted` is how many the claim expects to need.
local function first_turn(wanted)
  if turns.has_more and not turns.page[turns.at] then
    local size, page, names = math.min(wanted, GROUPS_AT_ONCE), {}, {}
    local found = call('ZRANGE', TURNS, score_text(turns.rank), score_text(turns.rank + size - 1), 'WITHSCORES')
    for index = 1, #found / 2 do
      local member = found[2 * index - 1]
      names[index] = member:sub(8)
      page[index] = { name = names[index], score = tonumber(found[2 * index]), arrival = (unpack_from('>I7', member)) }
    end
    load_groups(names)
    turns.page, turns.at, turns.rank, turns.has_more = page, 1, turns.rank + size, #page == size
  end
  local stored, fresh = turns.page[turns.at], turns.fresh[1]
  return fresh and (not stored or is_before(fresh, stored)) and fresh or stored
end

-- Goes past the first turn. The next turn of `group`, if it is given and has one, takes its place in the order.
local function end_turn(turn, group)
  local fresh = turns.fresh
  if turn == fresh[1] then
    table.remove(fresh, 1)
  else
    turns.at = turns.at + 1
  end
  if group and group.score then
    local place = #fresh + 1
    while place > 1 and is_before(group, fresh[place - 1]) do
      place = place - 1
    end
    table.insert(fresh, place, { name = group.name, score = group.score, arrival = group.arrival })
  end
end

-- Looks at the first turn's group again. If the turn stands, this gives the task, its stored record, and that
-- decoded. Otherwise it ends the turn.
local function check_turn(turn, policy)
  local group = groups[turn.name]
  policy = policy_of(group, policy)
  local task = look(group, policy, number + 1)
  if group.score == turn.score and group.arrival == turn.arrival then
    local packed = call('HGET', TASKS, task.id)
    local record = check_member(task, packed)
    if record then
      work = work + #packed * MOST_WORK / STEP_BYTES
      return task, packed, record
    end
    drop_member(group, task, policy)
    look(group, policy, number + 1)
  elseif group.listed ~= turn.arrival then
    append(turns.stray, pack('>I7c0', turn.arrival, turn.name))
  end
  end_turn(turn, group)
end

-- Ends a turn whose task has been leased, as `record` now says.
local function serve_turn(turn, task, record, policy)
  local group = groups[turn.name]
  policy = policy_of(group, policy)
  record.keeps_turn = policy.is_ordered
  serve(group, task, record.expiry, policy)
  look(group, policy, number + 1)
  end_turn(turn, group)
end

-- Saves the groups and the leases. Returns when a group next needs a look.
local function save_turns()
  save_groups(turns.stray)
  commit()
  local alarm, reopening = call('ZRANGE', ALARMS, '0', '0', 'WITHSCORES')[2], call('ZRANGE', REOPENINGS, '0', '0', 'WITHSCORES')[2]
  return math.min(tonumber(alarm) or math.huge, tonumber(reopening) or math.huge)
end

return {
  read_policy = read_policy, answer_alarms = answer_alarms, is_before = is_before,
  first = first_turn, check = check_turn, pass = end_turn, serve = serve_turn, save = save_turns,
  is_spent = function()
    return work >= MOST_WORK
  end,
}
