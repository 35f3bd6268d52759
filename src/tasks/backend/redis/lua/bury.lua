-- Row     id, token, reason
-- Result  1, or 0 if the token is stale

return reply(for_each_row(3, function(id, token, reason)
  return settle(id, token, 'b', function(record)
    bury(record, now_us, reason)
  end, reason)
end))
