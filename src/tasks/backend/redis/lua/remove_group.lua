-- One step of removing a group's tasks.
--
-- Row     the group
-- Result  how many it removed, and 1 if there may be more
--
-- There is no result while expired leases remain to be ended, or dead tasks to be freed. Either can move
-- an id to another group.

if copy_marker then
  return reply({ copying() })
elseif not catch_up() or end_lapsed(DEAD) then
  return reply({})
end

local name, entries, ids = ARGV[FIRST_ARG], {}, {}
local first, last = lane_start('[', name, LEASED_LANE), lane_start('(', name, ENDED_LANE + 1)
for index, member in ipairs(call('ZRANGE', MEMBERS, first, last, 'BYLEX', 'LIMIT', 0, STEP)) do
  entries[index] = read_member(name, member)
  ids[index] = entries[index].id
end

local stored, count = fetch(ids), 0
for index, packed in ipairs(stored) do
  local id, record = ids[index], check_member(entries[index], packed)
  if record then
    open(id, packed, false, record)
    if records[id] and records[id].group == name then
      records[id], count = false, count + 1
    end
  end
end
return reply({ { count, (#stored == STEP or #stored < #ids) and 1 or 0 } })
