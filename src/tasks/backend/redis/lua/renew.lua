-- Row     id, token, the lease in ms
-- Result  1, or 0 if the token is stale

return reply(for_each_row(3, function(id, token, lease)
  if not is_holder(records[id], token) then
    return 0
  end
  records[id].expiry, records[id].renewed = due_time(1, lease * 1000), now
  return 1
end))
