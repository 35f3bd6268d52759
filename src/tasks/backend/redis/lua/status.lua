-- Row     id
-- Result  its description

return reply(for_each_row(1, function(id)
  return describe_all({ id })
end))
