-- Reading and writing schedules.

-- `query` is a `ScheduleQuery`: 'named' or 'after' with a name, or 'due' with a time and how many to skip.
-- It gives JSON: the time in microseconds, the latest from which a schedule was worked out in milliseconds,
-- whether more may follow, and the schedules. An unfinished copy answers 'named' with 'copying'.
create or replace function duewheel.read_schedules(
  key bigint, query text, name_ bytea, after_ms bigint, skip bigint, most int, most_bytes int
) returns text language plpgsql as $$
declare
  now_us bigint := duewheel.now_us();
  candidates refcursor;
  s duewheel.schedules;
  page json[] := '{}';
  bytes bigint := 0;
begin
  if query = 'named' and exists (select from duewheel.queues where queue_key = key and copy_marker is not null) then
    return 'copying';
  elsif query = 'named' then
    open candidates for select * from duewheel.schedules where queue_key = key and name = name_;
  elsif query = 'after' then
    open candidates for select * from duewheel.schedules where queue_key = key and name > name_ order by name;
  else
    open candidates for select * from duewheel.schedules
    where ~queue_key = ~key and next_ms > after_ms and next_ms <= now_us / 1000 and not (select duewheel.is_stopped(key))
    order by next_ms, name offset skip;
  end if;
  while cardinality(page) < most and bytes < most_bytes loop
    fetch candidates into s;
    exit when not found;
    page := page || json_build_array(encode(s.name, 'hex'), s.revision, s.next_ms, s.last_ms, s.definition);
    bytes := bytes + octet_length(s.definition);
  end loop;
  close candidates;
  return json_build_array(
    now_us, (select coalesce(max(scheduled_ms), 0) from duewheel.queues where queue_key = key),
    cardinality(page) = most or bytes >= most_bytes, page)::text;
end $$;

-- `writes` is a JSON array of `ScheduleWrite`s. Each waits for a rival's write to its schedule, and then finds
-- another revision. They are taken in order of name, so that rivals cannot deadlock.
create or replace function duewheel.write_schedules(key bigint, queue_ bytea, writes text, remember_ms_ bigint)
returns boolean[] language plpgsql as $$
declare
  w record;
  task record;
  latest_ms bigint;
  accepted boolean[] := array_fill(false, array[json_array_length(writes::json)]);
begin
  for w in
    select * from json_to_recordset(writes::json) as given (
      position int, name bytea, expected bigint, revision bigint, next_ms bigint, last_ms bigint, definition text,
      as_of_ms bigint, tasks json
    ) order by name
  loop
    if w.expected is null then
      insert into duewheel.schedules values (key, w.name, w.revision, w.next_ms, w.last_ms, w.definition) on conflict do nothing;
    elsif w.revision is null then
      delete from duewheel.schedules where queue_key = key and name = w.name and revision = w.expected;
    else
      update duewheel.schedules set revision = w.revision, next_ms = w.next_ms, last_ms = w.last_ms, definition = w.definition
      where queue_key = key and name = w.name and revision = w.expected;
    end if;
    continue when not found;
    accepted[w.position] := true;
    latest_ms := greatest(latest_ms, w.as_of_ms / 1000 * 1000);
    for task in select * from json_to_recordset(w.tasks) as given (id bytea, at_us bigint, payload text, group_name bytea) loop
      perform duewheel.add_checked(
        queue_, task.id, task.payload, task.at_us, null, 0::smallint, 0, 'keep_first', remember_ms_, null, null, task.group_name);
    end loop;
    if w.next_ms < duewheel.now_us() / 1000 + duewheel.near_ms() then
      perform pg_notify('duewheel', key::text);
    end if;
  end loop;
  if true = any (accepted) then
    perform duewheel.keep_listed(key, queue_);
  end if;
  -- A row that is locked is being given much the same time, or the next write will see to it.
  update duewheel.queues set scheduled_ms = latest_ms where ctid = any (array(
    select ctid from duewheel.queues where queue_key = key and coalesce(scheduled_ms, 0) < latest_ms for update skip locked));
  return accepted;
end $$;

