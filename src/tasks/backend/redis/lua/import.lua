-- Row     id, its record without extras, '1' if it fell due, '1' if it has an error, the error, its
--         expiries, and the record of its earlier version or ''
-- Result  1

return reply(for_each_row(7, function(id, packed, fell_due, has_error, reason, expiries, earlier)
  local record = decode(packed)
  record.fell_due, record.error = fell_due == '1', has_error == '1' and reason
  record.expiries, record.earlier = expiries ~= '0' and tonumber(expiries), earlier ~= '' and decode(earlier)
  records[id] = record
  return 1
end))
