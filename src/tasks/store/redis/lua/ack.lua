-- Row     id, token
-- Result  1, or 0 if the token is stale

local function acknowledge(record, hold)
  finish(record, now + hold[REMEMBER])
end

return reply(for_each_row(2, function(id, token)
  return settle(id, token, 'a', acknowledge)
end))
