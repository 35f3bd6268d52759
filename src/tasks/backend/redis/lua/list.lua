-- Row     state, limit, and the two parts of the last page's cursor if there is one
-- Result  the next cursor (false after the last page), and the statuses
--
-- There is no result while expired leases remain to be ended.

local state, limit, after_score, after_member = unpack(ARGV, FIRST_ARG)
limit = tonumber(limit)
if not catch_up() then
  return reply({})
end

-- The ids that were logged for one time, each once.
local function ids_logged_for(forget)
  local ids, is_seen = {}, {}
  for _, member in ipairs(call('ZRANGE', DONE, forget, forget, 'BYSCORE')) do
    for _, id in ipairs(logged_ids(member)) do
      ids[#ids + 1], is_seen[id] = not is_seen[id] and id or nil, true
    end
  end
  return ids
end

-- The cursor of the done tasks is an end of retention, and the last id that was listed for it.
local function open_done_page()
  local ids, from, examined = {}, math.max(tonumber(after_score) or 0, now + 1), 0
  while true do
    local forget = tonumber(call('ZRANGE', DONE, from, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2])
    if not forget then
      return ids, false
    end
    local logged = {}
    for _, id in ipairs(ids_logged_for(forget)) do
      logged[#logged + 1] = (forget ~= tonumber(after_score) or is_after(hex(id), after_member)) and id or nil
    end
    table.sort(logged, function(left, right) return is_after(right, left) end)
    local stored = fetch({ unpack(logged, 1, math.min(#logged, limit - examined)) })
    for index, packed in ipairs(stored) do
      local id, record = logged[index], is_record(packed) and packed:byte() == IS_DONE and decode(packed)
      if record and record.forget == forget then
        open(id, packed)
        ids[#ids + 1] = id
      end
    end
    examined, from = examined + #stored, forget + 1
    if examined == limit or #stored < #logged then
      return ids, score_text(forget) .. '.' .. hex(logged[#stored])
    end
  end
end

local ids, cursor
if state == 'done' then
  ids, cursor = open_done_page()
else
  local key, ranges = ranges_of(state)
  ids, cursor = open_page(key, ranges, limit, after_score, after_member)
end
local statuses = {}
for index, id in ipairs(ids) do
  statuses[index] = status_of(id)
end
return reply({ { cursor, statuses } })
