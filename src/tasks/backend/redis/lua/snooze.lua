-- Row     id, token, 'after' or 'at' and microseconds, or 'same' and 0 to keep the due time
-- Result  1, or 0 if the token is stale

return reply(for_each_row(4, function(id, token, kind, micros)
  return settle(id, token, 's', function(record)
    give_back(record, kind == 'same' and record[DUE] or due_time(kind, micros))
  end)
end))
