-- One step of an upgrade. The first step raises the format, which shuts out the old release, and every
-- other script waits until the last.
--
-- Records of format 1 are converted in place, by walking each sorted set. The cursor is in META, so any
-- instance can take the next step, also after a crash. Those of format 2 are read as they are.
--
-- Result  1 if more steps are needed

must_write_meta = must_write_meta or format < FORMAT
if not upgrade_cursor or format == 2 and not meta[4] then
  return reply({ 0 })
end

-- Format 1 had one member for each done id. Those are set aside, and DONE becomes the log.
local SETS = { PENDING, LEASED, DEAD, UPGRADE }
local FOR_EVER_IN_FORMAT_1, FOR_EVER = 2 ^ 52, 2 ^ 47

local function shortened(retention)
  return retention >= FOR_EVER_IN_FORMAT_1 and retention - FOR_EVER_IN_FORMAT_1 + FOR_EVER or math.min(retention, FOR_EVER)
end

-- `old` is the array that docs/reference/formats.md describes. It has no time of ending.
local function convert(old)
  local record = {
    state = old[1] + 1, priority = old[2], due = old[3], arrival = old[4], version = pack('>I4I4', old[5], old[6]),
    attempts = old[7], fell_due = old[8], body = old[9], error = old[10], ended = now_us,
    earlier = old[13] and convert(old[13]),
  }
  if record.state == IS_DONE then
    record.forget = shortened(old[11])
  elseif record.state == IS_DEAD then
    record.forget = now + FOR_EVER
  elseif record.state == IS_LEASED then
    local token, max_attempts, remember, successor = unpack(old[12])
    record.token, record.expiry, record.keep_dead, record.claimed = pack('>I8', token), old[11], FOR_EVER, now_us
    record.max_attempts, record.remember, record.successor = max_attempts, shortened(remember), successor and convert(successor)
  end
  return record
end

local set, rank = upgrade_cursor:match('(%d) (%d+)')
if not set then
  local is_set_aside = not exists[DONE] or call('EXISTS', UPGRADE) == 1
  is_listed, must_write_meta = true, true
  write({
    { 'HSET', META, { 'upgrade', '1 0' } },
    { 'RENAME', DONE, is_set_aside and {} or { UPGRADE } },
    -- No id is empty. This member makes the key exist, to mark the upgrade even if META is lost.
    { 'ZADD', UPGRADE, { '0', '' } },
  })
  return reply({ 1 })
end
set, rank = tonumber(set), tonumber(rank)

-- No rank changes meanwhile, except that the converted dead tasks move to the front.
local members, bytes = call('ZRANGE', SETS[set], rank, rank + STEP - 1), 0
for _, member in ipairs(members) do
  local id = id_of(SETS[set], member)
  local packed = call('HGET', TASKS, id)
  if packed and packed:byte() == IS_FORMAT_1 and records[id] == nil then
    opened[#opened + 1], records[id] = { id = id, packed = packed }, convert(cmsgpack.unpack(packed))
  end
  rank, bytes = rank + 1, bytes + (packed and #packed or 0)
  if bytes >= STEP_BYTES then
    break
  end
end
commit()

if #members > 0 then
  call('HSET', META, 'upgrade', set .. ' ' .. rank)
elseif set < #SETS then
  call('HSET', META, 'upgrade', set + 1 .. ' 0')
else
  call('UNLINK', UPGRADE)
  call('HDEL', META, 'upgrade')
  return reply({ 0 })
end
return reply({ 1 })
