-- Row     id
-- Result  its description beforehand

return reply(change_each_row(1, function(id)
  local status = describe_all({ id })
  records[id] = false
  return status
end))
