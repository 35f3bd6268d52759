-- One step of reviving, purging or counting the tasks that were in a state at the first step.
--
-- Row     'revive', 'purge' or 'count', the state, the filter's three texts, and the last step's cursor if there is one
-- Result  how many it reached, the next cursor (false after the last step), how many it read, and the cursor
--         that starts again. For a malformed cursor it is 0.
--
-- There is no result while expired leases remain to be ended, or dead tasks to be freed.

local action, state, group, prefix, text, cursor = unpack(ARGV, FIRST_ARG)
if not catch_up() or end_lapsed(DEAD) then
  return reply({})
end

local function last_score(key, below)
  return tonumber(call('ZRANGE', key, '(' .. score_text(below), '-inf', 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')[2]) or 0
end

-- Where the walk stops, so that it does not chase the tasks that come later.
local function latest_time()
  if state == 'due' then
    return now
  elseif state == 'leased' then
    -- A renewal moves a lease on.
    return 2 ^ 52
  elseif state ~= 'waiting' then
    return last_score(state == 'done' and DONE or DEAD, 2 ^ 53)
  end
  local latest = 0
  for band in bands(GROUPED) do
    latest = math.max(latest, last_score(PENDING, band + BAND) % BAND)
  end
  return latest
end

cursor = cursor or string.format('%d %d %d ', now_us, number, latest_time())
local start, position = cursor:match('^(%d+ %d+ %d+ )(.*)')
if not start then
  return reply({ 0 })
end
local start_us, last_arrival, latest = start:match('(%d+) (%d+) (%d+)')
local after_score, after_member = position:match('(%-?%d+)%.(%x*)')

local function was_there(record)
  local entered = math.max(record.claimed or 0, record.ended or 0, record.moved or 0)
  -- A time that has yet to come is from a clock that has since been set back.
  return (entered <= tonumber(start_us) or entered > now_us) and ((record.successor or record).arrival or 0) <= tonumber(last_arrival)
end

local ids, reached, scanned = open_state_page(state, tonumber(latest), STEP, after_score, after_member, read_filter(group, prefix, text))
local count = 0
for _, id in ipairs(ids) do
  if records[id] and was_there(records[id]) then
    count = count + 1
    if action == 'revive' then
      revive(records[id])
    elseif action == 'purge' then
      records[id] = false
    end
  end
end
return reply({ { count, reached and start .. reached, scanned, start } })
