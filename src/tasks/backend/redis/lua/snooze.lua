-- Row     id, token, 1 for a delay, microseconds or 'same' to keep the due time
-- Result  1, or 0 if the token is stale

return reply(for_each_row(4, function(id, token, is_delay, micros)
  return settle(id, token, 's', micros == 'same' and release or function(record)
    give_back(record, due_time(is_delay, micros))
  end)
end))
