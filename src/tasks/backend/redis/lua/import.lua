-- Row     id, its record without extras, '1' if it fell due, '1' if it has an error, the error, and the
--         record of its earlier version or ''
-- Result  1

return reply(for_each_row(6, function(id, packed, fell_due, has_error, reason, earlier)
  local own, record = records[id], decode(packed)
  if not own or compare_versions(own, record) <= 0 then
    record.fell_due, record.error = fell_due == '1', has_error == '1' and reason
    records[id], record.earlier = record, earlier ~= '' and decode(earlier)
  end
  return 1
end))
