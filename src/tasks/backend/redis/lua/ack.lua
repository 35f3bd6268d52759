-- Row     id, token
-- Result  1, or 0 if the token is stale

local function acknowledge(record, lease)
  finish(record, now + lease[REMEMBER])
end

return reply(for_each_row(2, function(id, token)
  return settle(id, token, 'a', acknowledge)
end))
