-- Row     id, token, 1 for a delay, microseconds, '1' if there is an error to record, the error
-- Result  1, or 0 if the token is stale

return reply(for_each_row(6, function(id, token, is_delay, micros, has_error, reason)
  reason = has_error == '1' and reason
  return settle(id, token, 'r', function(record)
    retry(record, now_us, due_time(is_delay, micros), reason)
  end, reason)
end))
