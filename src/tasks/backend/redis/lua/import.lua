-- Row     id, its record without extras, '1' if it fell due, '1' if it has an error, the error, its
--         expiries, its group or '', '1' if it keeps its turn, the record of its earlier version or '', and
--         its failures or ''
-- Result  1

return reply(for_each_row(10, function(id, packed, fell_due, has_error, reason, expiries, group, keeps_turn, earlier, failures)
  local record = decode(packed)
  record.fell_due, record.error = fell_due == '1', has_error == '1' and reason
  record.expiries, record.earlier = expiries ~= '0' and tonumber(expiries), earlier ~= '' and decode(earlier)
  record.group, record.keeps_turn = group ~= '' and group or nil, keeps_turn == '1'
  record.failures, records[id] = failures ~= '' and failures, record
  return 1
end))
