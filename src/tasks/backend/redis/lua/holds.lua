-- Row     id, token
-- Result  1, or 0 if the token is stale

return reply(for_each_row(2, function(id, token)
  return is_holder(records[id], token) and 1 or 0
end))
