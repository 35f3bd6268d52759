-- Row     id, token, 'after' or 'at', microseconds, '1' if there is an error to record, the error
-- Result  1, or 0 if the token is stale

return reply(for_each_row(6, function(id, token, kind, micros, has_error, reason)
  return settle(id, token, 'r', function(record, lease)
    retry(record, lease, due_time(kind, micros), has_error == '1' and reason)
  end)
end))
