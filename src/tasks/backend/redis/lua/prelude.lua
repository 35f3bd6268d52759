-- The start of every script: names the keys, checks whose they are, and reads the clock.
--
-- KEYS  as `keys.rs` lists them. Most scripts get only the first nine. docs/reference/formats.md describes them
-- ARGV  the channel, '1' if the script must write (so that WAIT has something to wait for), then the
--       script's own arguments

local META, TASKS, PENDING, LEASED, DONE, DEAD, UPGRADE, MEMBERS, ALARMS,
  TURNS, REOPENINGS, SCHEDULE_TIMES, SCHEDULES, SCHEDULE_NAMES, CLAIM_LOG, GROUPS = unpack(KEYS)
local FIRST_ARG = 3
local FORMAT = 3
-- Each priority has a band of scores in PENDING: (255 - priority) * BAND + due time. A double holds
-- that exactly. The tasks that have a group are lower by GROUPED, and so below zero, where no claim looks.
local BAND, GROUPED = 2 ^ 45, -2 ^ 53
-- The first byte of a record. Every record of format 1 starts with IS_FORMAT_1.
local IS_WAITING, IS_LEASED, IS_DONE, IS_DEAD, IS_FORMAT_1 = 1, 2, 3, 4, 0x9e
local SHORTEST_RECORD = 30
-- A time that was noted shows that the clock has been set back, once it is this many ms ahead of it.
local CLOCK_SLACK = 5000

local call = redis.call

local function refuse(key)
  return redis.error_reply('DUEWHEEL the key ' .. key .. ' was not written by duewheel')
end

local meta = redis.pcall('HMGET', META, 'format', 'number', 'largest', 'upgrade', 'listed', 'paused', 'copy', 'scheduled')
local format = tonumber(meta[1])
if format and format > FORMAT then
  return redis.error_reply('DUEWHEEL the queue is in format ' .. format
    .. ', newer than format ' .. FORMAT .. ', which this duewheel reads')
end

-- A key of the wrong type would stop a script halfway through its writes.
local exists = {}
for index = format and 2 or 1, 6 do
  local key = KEYS[index]
  local kind = call('TYPE', key).ok
  exists[key] = kind ~= 'none'
  if exists[key] and kind ~= (index <= 2 and 'hash' or 'zset') then
    return refuse(key)
  end
end

-- The size of the largest record since the queue was last empty.
local largest = exists[TASKS] and tonumber(meta[3]) or 0
local must_write_meta = ARGV[2] == '1'
-- META alone does not list a queue, since a claim on an empty one may have to write it.
local is_listed = meta[5] == '1' or exists[TASKS]
local is_paused, copy_marker = meta[6], meta[7]
-- The latest time from which a schedule was worked out.
local scheduled = tonumber(meta[8]) or 0

-- With no format, the queue is new or META was lost. A sample of each key shows whether it is ours.
if not format then
  if exists[META] then
    return refuse(META)
  end
  for index = 3, 6 do
    local first = call('ZRANGE', KEYS[index], 0, 0, 'WITHSCORES')
    if first[1] and tonumber(first[2]) < 1e12 and (index > 3 or #first[1] <= 7) then
      return refuse(KEYS[index])
    end
  end
  format = FORMAT
  if exists[TASKS] then
    local sample = call('HRANDFIELD', TASKS, 1, 'WITHVALUES')[2]
    if sample:byte() == IS_FORMAT_1 or call('EXISTS', UPGRADE) == 1 then
      format = 1
    elseif #sample < SHORTEST_RECORD or sample:byte() > IS_DEAD then
      return refuse(TASKS)
    end
    largest, must_write_meta = #sample, true
  end
end

-- The cursor of an upgrade that is due or under way, or false.
local upgrade_cursor = meta[4] or format < FORMAT and ''
if upgrade_cursor and not IS_UPGRADE then
  return redis.error_reply('UPGRADE the queue must first be brought to format ' .. FORMAT)
end

local time = call('TIME')
local now_us = time[1] * 1000000 + time[2]
local now = math.floor(now_us / 1000)

-- Arrival numbers follow the clock, so that none repeats after the server has lost data.
local number = math.max(tonumber(meta[2]) or 0, now_us)

-- A time is given in microseconds, from now if `is_delay` is 1. A future one rounds up, so that it
-- is never early.
local function due_time(is_delay, micros)
  local at = is_delay * now_us + micros
  return at > now_us and math.ceil(at / 1000) or math.floor(at / 1000)
end
