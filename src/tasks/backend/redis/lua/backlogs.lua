-- src/tasks/backend/backlogs.rs describes the method.
--
-- Result  pairs of a group and the number of its due tasks
--
-- There is no result while expired leases remain to be ended.

local SAMPLE_SIZE, MOST_GROUPS = 500, 10

if not catch_up() then
  return reply({})
end

-- The due tasks of each band, as a first rank and a count.
local spans, lanes, total = {}, { KEPT_LANE }, 0
for band, first_due in bands(GROUPED) do
  if band < 0 and first_due <= now then
    local count = call('ZCOUNT', PENDING, score_text(band), score_text(band + now))
    append(spans, { call('ZCOUNT', PENDING, '-inf', '(' .. score_text(band)), count })
    append(lanes, DUE_LANE + (band - GROUPED) / BAND)
    total = total + count
  end
end

local ids, stride = {}, math.ceil(total / SAMPLE_SIZE)
for _, span in ipairs(spans) do
  for offset = 0, span[2] - 1, stride do
    -- At random, since groups that are added to in turn would fall in step with a fixed stride.
    local rank = span[1] + offset + math.random(math.min(stride, span[2] - offset)) - 1
    -- In a random place too, since only the first are read if they are large.
    table.insert(ids, math.random(#ids + 1), id_of(PENDING, call('ZRANGE', PENDING, rank, rank)[1]))
  end
end

local hits, names = {}, {}
for _, packed in ipairs(fetch(ids)) do
  local name = is_record(packed) and decode(packed).group
  if name then
    names[#names + 1], hits[name] = not hits[name] and name or nil, (hits[name] or 0) + 1
  end
end
table.sort(names, function(left, right)
  return hits[left] > hits[right]
end)

local backlogs = {}
for index = 1, math.min(#names, MOST_GROUPS) do
  local name, due = names[index], 0
  for _, lane in ipairs(lanes) do
    due = due + call('ZLEXCOUNT', MEMBERS, lane_start('[', name, lane), lane_start('(', name, lane) .. pack('>I6', now + 1))
  end
  backlogs[index] = { name, due }
end
return reply({ backlogs })
