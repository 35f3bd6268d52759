-- Row     state, limit, and the two parts of the last page's cursor if there is one
-- Result  the next cursor (false after the last page), and the statuses
--
-- There is no result while expired leases remain to be ended.

local state, limit, after_score, after_member = unpack(ARGV, FIRST_ARG)
limit = tonumber(limit)
if not catch_up() then
  return reply({})
end

-- The ids that were logged for one time, each once, in the order of their SHA-1 digests, and those
-- digests. They are quicker to compare than long ids. It leaves out the ids up to the digest `after`.
local function ids_logged_for(forget, after)
  local digests, id_by_digest, ids = {}, {}, {}
  for _, member in ipairs(call('ZRANGE', DONE, forget, forget, 'BYSCORE')) do
    for _, id in ipairs(logged_ids(member)) do
      local digest = redis.sha1hex(id)
      if digest > after and not id_by_digest[digest] then
        digests[#digests + 1], id_by_digest[digest] = digest, id
      end
    end
  end
  table.sort(digests)
  for index, digest in ipairs(digests) do
    ids[index] = id_by_digest[digest]
  end
  return ids, digests
end

-- The cursor of the done tasks is an end of retention, and the digest of the last id listed for it.
local function open_done_page()
  local ids, from, examined = {}, math.max(tonumber(after_score) or 0, now + 1), 0
  while true do
    local forget = tonumber(call('ZRANGE', DONE, from, '+inf', 'BYSCORE', 'LIMIT', 0, 1, 'WITHSCORES')[2])
    if not forget then
      return ids, false
    end
    local logged, digests = ids_logged_for(forget, forget == tonumber(after_score) and after_member or '')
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
      return ids, score_text(forget) .. '.' .. digests[#stored]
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
