-- Changing and copying many tasks, a step at a time.

-- Locks these rows and gives their places. It waits for a renewal or a claim, which is soon over, but
-- passes over the rows that a user's transaction goes on holding.
create or replace function duewheel.lock_rows(queue_ bytea, ids bytea[]) returns tid[] language plpgsql as $$
begin
  return array(select t.* from unnest(ids) wanted, lateral (
    select ctid from duewheel.tasks where queue = queue_ and id = wanted offset 0 for update) t);
exception when lock_not_available then
  return array(select t.* from unnest(ids) wanted, lateral (
    select ctid from duewheel.tasks where queue = queue_ and id = wanted offset 0 for update skip locked) t);
end $$;

-- Whether the row is as it was at this time and in this snapshot, renewals apart. The snapshot catches
-- an add whose transaction committed late. A writer that is yet to come is from a restored dump, and
-- such a time from a clock that has since been set back.
create or replace function duewheel.is_unchanged(t duewheel.tasks, since_us bigint, seen pg_snapshot)
returns boolean language sql volatile as $$
  select (coalesce(t.changed_us, 0) <= since_us or t.changed_us > duewheel.now_us()) and (
    t.state <> 'waiting' or coalesce(pg_visible_in_snapshot(t.written_by, seen), true)
    or t.written_by >= pg_snapshot_xmax(pg_current_snapshot()))
$$;

-- Revives, purges or counts the tasks that were in a state at the first step. The cursor is that step's time
-- and snapshot, and the lane, time and arrival that the last step reached. It is null after the last.
create or replace function duewheel.bulk(
  key bigint, queue_ bytea, action text, state_ text, filter_ bytea[], inout cursor text, out changed bigint, out scanned bigint, out restart text)
language plpgsql as $$
declare
  most constant int := 1024;
  now_us bigint := duewheel.now_us();
  now_ms bigint := now_us / 1000;
  parts text[] := coalesce(cursor::text[], array[now_us::text, pg_current_snapshot()::text, '{}']);
  start_us bigint := parts[1];
  seen pg_snapshot := parts[2];
  after bigint[] := parts[3];
  listed int;
  unchanged int;
  ids bytea[];
  places tid[];
begin
  scanned := 0; restart := array[parts[1], parts[2], '{}'];
  -- Newer rows are passed here, so that the steps never chase the tasks that keep coming.
  loop
    select array_agg(id) filter (where duewheel.matches(t, filter_) and duewheel.is_unchanged(t, start_us, seen)),
      max(array[lane, at_ms, arrival]), count(*), count(*) filter (where duewheel.is_unchanged(t, start_us, seen))
    into ids, after, listed, unchanged from duewheel.tasks t where ctid = any ((
      select duewheel.page(key, state_, case when state_ = 'due' then start_us / 1000 else now_ms end, after, most, false))::tid[]);
    scanned := scanned + listed;
    exit when unchanged > 0 or listed < most;
  end loop;
  cursor := case when listed = most then array[parts[1], parts[2], after::text]::text end;
  if action = 'count' or ids is null then
    changed := coalesce(cardinality(ids), 0);
    return;
  end if;

  places := duewheel.lock_rows(queue_, ids);
  if action = 'revive' then
    update duewheel.tasks t set
      state = 'waiting', lane = duewheel.lane('waiting', priority, group_name), at_ms = now_ms, due_ms = now_ms,
      attempts = 0, expiries = 0, error = null, ended_ms = null, changed_us = now_us, written_by = pg_current_xact_id()
    where ctid = any (places) and state = 'dead' and duewheel.is_unchanged(t, start_us, seen);
  else
    delete from duewheel.tasks t where ctid = any (places) and duewheel.is_unchanged(t, start_us, seen)
      and state = case state_ when 'due' then 'waiting' else state_ end;
  end if;
  get diagnostics changed = row_count;
  if changed > 0 then
    perform duewheel.keep_listed(key, queue_);
  end if;
end $$;

-- Removes the tasks that arrived no later than `last_arrival`. The cursor is the last id, in hex. It fails on a
-- task that a user's transaction holds, which would otherwise outlast its queue's pause.
create or replace function duewheel.clear(queue_ bytea, last_arrival bigint, inout cursor text, out changed bigint) language plpgsql as $$
declare
  most constant int := 1024;
  ids bytea[] := array(
    select id from duewheel.tasks where queue = queue_ and id > decode(coalesce(cursor, ''), 'hex') order by id limit most);
begin
  cursor := encode(ids[most], 'hex');
  delete from duewheel.tasks where queue = queue_ and id = any (ids)
    -- An arrival that the sequence has yet to reach is from a restore.
    and coalesce((successor).arrival, arrival) not between last_arrival::numeric + 1 and (select duewheel.catch_up_arrivals());
  get diagnostics changed = row_count;
end $$;

-- Applies `Entry::remove_if_in` to `most` of a group's ids, or to all if that is null. It waits for those that are
-- held. It answers with how many it removed, or with 'copying'.
create or replace function duewheel.remove_members(queue_ bytea, group_ bytea, most int, out answer text, out has_more boolean)
language plpgsql as $$
declare
  key bigint := duewheel.queue_key(queue_);
  ids bytea[];
  places tid[];
  now_ms bigint;
  removed bigint;
  t duewheel.tasks;
  absent duewheel.call;
begin
  if duewheel.is_copying(array[queue_]) then
    answer := 'copying';
    return;
  end if;
  -- In order of id, so that two of these cannot deadlock.
  ids := array(select id from (select id from duewheel.group_members where queue_key = key and group_name = group_ limit most) m order by id);
  places := array(select locked.* from unnest(ids) wanted, lateral (
    select ctid from duewheel.tasks where queue = queue_ and id = wanted offset 0 for update) locked);
  now_ms := duewheel.now_us() / 1000;
  delete from duewheel.tasks where ctid = any (places) and group_name = group_ and (state = 'waiting' or at_ms - now_ms > 0);
  get diagnostics removed = row_count;
  -- Time has forgotten the rest or ended their leases, which may bring out a version in another group.
  for t in select * from duewheel.tasks where ctid = any (places) and group_name = group_ loop
    if (duewheel.apply_time(t, now_ms)).group_name = group_ then
      removed := removed + 1;
      perform duewheel.save(queue_, t.id, null, now_ms);
    else
      perform duewheel.save(queue_, t.id, duewheel.apply_time(t, now_ms), now_ms);
    end if;
  end loop;
  if removed > 0 then
    perform duewheel.keep_listed(key, queue_);
  else
    -- This makes the commit wait for a synchronous standby.
    absent.queue := queue_; absent.id := '';
    perform duewheel.is_current(absent, null, true);
  end if;
  answer := removed; has_more := cardinality(ids) = most and cardinality(places) > 0;
end $$;

-- One step on the store's own connection, which has a lock timeout.
create or replace function duewheel.remove_from_group(queue bytea, group_name bytea, out answer text, out has_more boolean) language sql as $$
  select * from duewheel.remove_members(queue, group_name, 1024)
$$;

-- A page of every row, in order of id. It ends before it would pass `most_bytes`, unless it is empty.
create or replace function duewheel.export(queue_ bytea, after bytea, most int, most_bytes int)
returns table (task_id bytea, status text) language plpgsql as $$
declare
  now_ms bigint := duewheel.now_us() / 1000;
  bytes bigint := 0;
  t duewheel.tasks;
begin
  for t in select * from duewheel.tasks where queue = queue_ and id > after order by id limit most loop
    task_id := t.id; status := duewheel.status(t, now_ms);
    exit when bytes > 0 and bytes + octet_length(status) > most_bytes;
    bytes := bytes + octet_length(status);
    return next;
  end loop;
end $$;

-- Stores rows that are not leased, given as JSON objects. One may come twice. A done task from Redis
-- has no arrival, and gets a negative one, since paging needs them to differ.
create or replace function duewheel.import(key bigint, queue_ bytea, rows text) returns void language plpgsql as $$
begin
  insert into duewheel.tasks (
    queue_key, queue, id, state, lane, at_ms, due_ms, arrival, written_by, attempts, fell_due, priority, version,
    payload, headers, error, ended_ms, earlier, earlier_ended_ms, earlier_forget_ms, expiries, group_name, keeps_turn, failures)
  select key, queue_, id, state, duewheel.lane(state, priority, group_name), at_ms, due_ms,
    case when arrival > 0 then arrival else -nextval('duewheel.arrival') end,
    case when state = 'waiting' then pg_current_xact_id() end, attempts, fell_due, priority, version,
    payload, headers, error, ended_ms,
    case when (earlier).arrival = 0
      then json_populate_record(earlier, json_build_object('arrival', -nextval('duewheel.arrival'))) else earlier end,
    earlier_ended_ms, earlier_forget_ms, expiries, group_name, keeps_turn, failures
  from json_populate_recordset(null::duewheel.tasks, rows::json)
  on conflict (queue, id) do nothing;
end $$;

