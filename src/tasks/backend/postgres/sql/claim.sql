
-- Claiming.
--
-- A lane is a priority's waiting tasks, or the leased ones, in order of time. Rows that have left a
-- lane stay in its index until vacuum removes them, which a long transaction anywhere can put off
-- for hours. A claim that began at the lane's start would walk past all of them each time.
--
-- So the client keeps a *bookmark*: for each lane a *head*, before which no row lies, and the
-- snapshot in which that was true. A claim finds the rows that were committed since by their
-- transaction ids, and moves the heads back for them. The order stays exact.

-- The first row of each lane that has any, in order of lane.
create or replace function duewheel.lane_fronts(key bigint, last_lane int default 258)
returns table (lane smallint, at_ms bigint, arrival bigint) language sql stable as $$
  with recursive fronts as (
    (select lane, at_ms, arrival from duewheel.tasks where queue_key = key and lane <= last_lane order by lane, at_ms, arrival limit 1)
    union all
    select t.* from fronts, lateral (
      select lane, at_ms, arrival from duewheel.tasks where queue_key = key and lane > fronts.lane and lane <= last_lane
      order by lane, at_ms, arrival limit 1
    ) t
  )
  table fronts
$$;

-- The heads, in order of lane, and a snapshot in which they hold.
create or replace function duewheel.find_heads(key bigint, inout snapshot pg_snapshot, inout heads duewheel.head[])
language plpgsql as $$
declare
  -- With more new rows than this, starting afresh is usually quicker.
  most_new_rows constant int := 10000;
  new_rows int;
  seen pg_snapshot := snapshot;
begin
  -- Transaction ids go backwards after a failover that lost commits.
  if pg_snapshot_xmax(seen) <= pg_snapshot_xmax(pg_current_snapshot()) then
    with written as materialized (
      select lane, at_ms, arrival from duewheel.tasks
      where ~queue_key = ~key and written_by >= pg_snapshot_xmax(seen)
        and written_by < (select pg_snapshot_xmax(pg_current_snapshot()))
      union all
      select t.* from pg_snapshot_xip(seen) was_open, lateral (
        select lane, at_ms, arrival from duewheel.tasks where ~queue_key = ~key and written_by = was_open offset 0
      ) t where pg_visible_in_snapshot(was_open, pg_current_snapshot())
      union all
      select lane, at_ms, arrival from duewheel.tasks where ~queue_key = ~key and written_by = pg_current_xact_id_if_assigned()
      limit most_new_rows
    )
    select pg_current_snapshot(), (select count(*) from written), array(
      select distinct on (lane) row(lane, at_ms, arrival)::duewheel.head
      from (table written union all select * from unnest(heads)) candidates order by lane, at_ms, arrival
    ) into snapshot, new_rows, heads;
    if new_rows < most_new_rows then
      return;
    end if;
  end if;

  select pg_current_snapshot(), array(select row(lane, at_ms, arrival)::duewheel.head from duewheel.lane_fronts(key, 256) order by lane)
  into snapshot, heads;
end $$;

-- A snapshot never lists its own transaction as open. The bookmark's must, for the rows that it has yet to write.
create or replace function duewheel.with_own_transaction(seen pg_snapshot, own xid8) returns text language plpgsql as $$
begin
  if own < pg_snapshot_xmax(seen) then
    return concat_ws(':', least(own, pg_snapshot_xmin(seen)), pg_snapshot_xmax(seen), (
      select string_agg(id::text, ',' order by id) from (select pg_snapshot_xip(seen) union select own) open (id)));
  end if;
  return seen::text;
end $$;

-- Ends a few expired leases, from `from_ms` on, and gives their ids and transitions. It passes over
-- a lease whose row is locked: that is how an uncommitted ack holds its task.
create or replace function duewheel.expire_leases(key bigint, from_ms bigint, now_ms bigint, out ids bytea[], out transitions text[])
language plpgsql as $$
declare
  t duewheel.tasks;
begin
  ids := '{}'; transitions := '{}';
  for t in
    select * from duewheel.tasks where queue_key = key and lane = 256 and at_ms between from_ms and now_ms
    order by at_ms, arrival limit 256 for update skip locked
  loop
    perform duewheel.save(t.queue, t.id, duewheel.apply_time(t, now_ms), now_ms);
    ids := ids || t.id;
    transitions := transitions || ('expired ' || duewheel.transition(t, 'expire'));
  end loop;
end $$;

-- Rewinds a few of the leases that end after `after_ms`, if they are from a clock that has since been set
-- back. Says whether it did. Such leases end last.
create or replace function duewheel.rewind_leases(key bigint, after_ms bigint, now_ms bigint) returns boolean language plpgsql as $$
declare
  latest record;
  t duewheel.tasks;
  is_any boolean := false;
begin
  for latest in
    select ctid as place, duewheel.is_set_back(duewheel.leased_since_ms(tasks), now_ms) as is_ahead from duewheel.tasks
    where queue_key = key and lane = 256 and at_ms > after_ms order by at_ms desc, arrival desc limit 256
  loop
    exit when latest.is_ahead is not true;
    select * into t from duewheel.tasks where ctid = latest.place for update skip locked;
    if found and t.state = 'leased' and t.at_ms > now_ms then
      perform duewheel.save(t.queue, t.id, duewheel.apply_time(t, now_ms), now_ms);
      is_any := true;
    end if;
  end loop;
  return is_any;
end $$;

-- Deletes a few rows whose time is up from the done or the dead lane, from `from_ms` on. If more may
-- be left, it gives the time from which to go on.
create or replace function duewheel.forget(key bigint, lane_ int, from_ms bigint, now_ms bigint) returns bigint language plpgsql as $$
declare
  most constant int := 1024;
  places tid[];
  last_ms bigint;
begin
  select array_agg(ctid), max(at_ms) into places, last_ms from (
    select ctid, at_ms from duewheel.tasks where queue_key = key and lane = lane_ and at_ms between from_ms and now_ms
    order by at_ms, arrival limit most for update skip locked
  ) lapsed;
  if places is not null then
    -- Saving brings back an earlier version, in a new place that the delete then passes over.
    perform duewheel.save(queue, id, t, now_ms) from duewheel.tasks t where ctid = any (places) and earlier_forget_ms > now_ms;
    delete from duewheel.tasks where ctid = any (places);
  end if;
  return case when cardinality(places) = most then last_ms end;
end $$;

-- Moves a head up to its lane's first row, but not beyond `horizon_ms`. Looking further ahead could
-- mean walking past the same cancelled tasks again and again.
create or replace function duewheel.advance(key bigint, head duewheel.head, horizon_ms bigint)
returns duewheel.head language plpgsql as $$
declare
  first duewheel.head;
begin
  select lane, at_ms, arrival into first from duewheel.tasks
  where queue_key = key and lane = head.lane and (at_ms, arrival) >= (head.at_ms, head.arrival) and at_ms < horizon_ms
  order by at_ms, arrival limit 1;
  if not found then
    first := row(head.lane, horizon_ms, 0);
  end if;
  return first;
end $$;

create or replace function duewheel.is_suspect(expiries smallint, attempts int, max_attempts int)
returns boolean language sql immutable as $$
  select expiries >= 2 or expiries > 0 and attempts >= max_attempts - 1
$$;

-- Leases one due task for each token, in order of delivery.
--
-- `stopped` says why there are fewer tasks than tokens: 'again' if it should be called again at once, 'busy' if
-- it did nothing because a rival kept its turn, 'suspect' if a suspect is next, 'schedule' if a schedule is due, and
-- null if nothing more can be claimed before `wait_us` is over. That is null if nothing is near. `on_suspect` is
-- 'claim', 'stop' or 'pass'. `rate` is null if there is no rate limit.
create or replace function duewheel.claim(
  key bigint, tokens bigint[], lease_ms bigint, max_attempts_ int, remember_ms_ bigint, keep_dead_ms_ bigint,
  on_suspect text, inout snapshot text, inout bookmark bigint[], forget_from_ms bigint,
  schedule_floor_ms bigint, stop_for_schedules boolean, rate bigint, window_us bigint,
  out now_ms bigint, out more_to_forget_from_ms bigint, out stopped text, out wait_us bigint,
  out expired_ids bytea[], out transitions text[],
  out ids bytea[], out payloads text[], out versions text[], out priorities smallint[], out attempts_ int[],
  out dues_ms bigint[], out suspects boolean[], out headers_ text[]
) language plpgsql as $$
declare
  -- A claim takes no more tasks once it has this much payload, so that a slow link can carry its reply.
  most_bytes constant int := 1 << 20;
  -- A rollback sends no NOTIFY, so a due row that is locked is looked at again after this long.
  locked_wait_ms constant int := 100;
  now_us bigint;
  horizon_ms bigint;
  wake_ms bigint;
  wake_us bigint;
  lease_end_ms bigint;
  seen pg_snapshot;
  heads duewheel.head[];
  head duewheel.head;
  candidate record;
  places tid[] := '{}';
  most int := cardinality(tokens);
  wanted int;
  is_stopped boolean;
  scheduled_ms bigint;
  schedule_ms bigint;
  allowed bigint;
  again_us bigint;
  bytes bigint := 0;
  writer xid8;
begin
  select * into seen, heads from duewheel.find_heads(key, snapshot::pg_snapshot, array(
    select row(bookmark[i], bookmark[i + 1], bookmark[i + 2])::duewheel.head
    from generate_series(1, cardinality(bookmark), 3) i));
  -- Limited claims take turns until they commit. Each reads the clock only once it is its turn.
  if rate is not null and not duewheel.wait_for_turn(key) then
    stopped := 'busy';
    return;
  end if;
  now_us := duewheel.now_us();
  now_ms := now_us / 1000;
  horizon_ms := now_ms + duewheel.near_ms();
  wake_ms := horizon_ms;
  lease_end_ms := duewheel.due_ms(now_us + lease_ms * 1000, now_us);

  if duewheel.rewind_leases(key, lease_end_ms, now_ms) then
    stopped := 'again';
  end if;
  head := heads[cardinality(heads)];
  if head.lane = 256 and head.at_ms <= now_ms then
    select * into expired_ids, transitions from duewheel.expire_leases(key, head.at_ms, now_ms);
    -- Their tasks may now be first, and only the next call's heads will show that.
    stopped := case when cardinality(expired_ids) > 0 then 'again' else stopped end;
  end if;

  select bool_or(is_paused or copy_marker is not null), max(q.scheduled_ms) into is_stopped, scheduled_ms
  from duewheel.queues q where queue_key = key;
  if is_stopped then
    most := 0;
  else
    select next_ms into schedule_ms from duewheel.schedules
    where ~queue_key = ~key and next_ms > schedule_floor_ms and next_ms < horizon_ms order by next_ms limit 1;
    if duewheel.is_set_back(scheduled_ms, now_ms) and now_ms > schedule_floor_ms then
      schedule_ms := now_ms;
    end if;
    wake_ms := least(wake_ms, schedule_ms);
    if schedule_ms <= now_ms and stop_for_schedules then
      stopped := 'schedule';
    elsif rate is not null then
      select * into allowed, again_us from duewheel.allowance(key, rate, window_us, now_us);
      most := greatest(0, least(most, allowed));
    end if;
  end if;
  wanted := most;

  suspects := '{}';
  foreach head in array heads loop
    exit when wanted = 0 or stopped is not null;
    continue when head.lane = 256 or head.at_ms > now_ms;
    for candidate in
      select ctid as place, octet_length(payload) as bytes, duewheel.is_suspect(expiries, attempts, max_attempts_) as is_suspect
      from duewheel.tasks
      where queue_key = key and lane = head.lane and (at_ms, arrival) >= (head.at_ms, head.arrival) and at_ms <= now_ms
        and not (on_suspect = 'pass' and duewheel.is_suspect(expiries, attempts, max_attempts_))
      order by at_ms, arrival limit wanted for update skip locked
    loop
      if bytes >= most_bytes or candidate.is_suspect and on_suspect = 'stop' then
        stopped := case when bytes >= most_bytes then 'again' else 'suspect' end;
        exit;
      end if;
      places := array_append(places, candidate.place);
      suspects := array_append(suspects, candidate.is_suspect);
      bytes := bytes + candidate.bytes;
    end loop;
    wanted := most - cardinality(places);
  end loop;

  if cardinality(places) > 0 then
    writer := pg_current_xact_id();
    with leased as (
      update duewheel.tasks t set
        state = 'leased', lane = 256, at_ms = lease_end_ms, written_by = writer, token = chosen.token, ended_by = null,
        attempts = least(attempts, 2147483646) + 1, fell_due = true,
        max_attempts = max_attempts_, remember_ms = remember_ms_, keep_dead_ms = keep_dead_ms_, changed_us = now_us
      from unnest(places, tokens[:cardinality(places)]) with ordinality as chosen (place, token, position)
      where t.ctid = chosen.place
      returning chosen.position, id, payload, version, priority, attempts, due_ms, headers
    )
    select array_agg(id), array_agg(payload), array_agg(version::text), array_agg(priority), array_agg(attempts), array_agg(due_ms),
      array_agg(headers)
    into ids, payloads, versions, priorities, attempts_, dues_ms, headers_ from (select * from leased order by position) in_order;
    wake_ms := least(wake_ms, lease_end_ms);
    if rate is not null then
      perform duewheel.log_claim(key, cardinality(places), rate, window_us, now_us);
    end if;
  end if;

  bookmark := '{}';
  foreach head in array heads loop
    -- A caller that has all its tasks will be back soon, and needs no time to wake at.
    if head.at_ms <= now_ms or wanted > 0 and head.at_ms < horizon_ms then
      head := duewheel.advance(key, head, horizon_ms);
    end if;
    if allowed <= cardinality(places) then
      -- The rate limit says when to wake.
      null;
    elsif head.at_ms > now_ms then
      wake_ms := least(wake_ms, head.at_ms);
    elsif wanted > 0 and stopped is null then
      wake_ms := least(wake_ms, (duewheel.advance(key, row(head.lane, now_ms + 1, 0)::duewheel.head, now_ms + locked_wait_ms)).at_ms);
    end if;
    bookmark := bookmark || array[head.lane, head.at_ms, head.arrival];
  end loop;
  snapshot := duewheel.with_own_transaction(seen, pg_current_xact_id_if_assigned());

  if forget_from_ms is not null then
    more_to_forget_from_ms := least(
      duewheel.forget(key, 257, forget_from_ms, now_ms), duewheel.forget(key, 258, forget_from_ms, now_ms));
  end if;
  wake_us := least(wake_ms * 1000, case when allowed <= cardinality(places) then again_us end);
  wait_us := case when wake_us < horizon_ms * 1000 then greatest(0, wake_us - duewheel.now_us()) end;
end $$;

-- Gives back the tasks of a claim whose reply was lost.
create or replace function duewheel.release_claim(key bigint, token_ bigint) returns void language plpgsql as $$
declare
  now_ms bigint := duewheel.now_us() / 1000;
  t duewheel.tasks;
begin
  for t in select * from duewheel.tasks where queue_key = key and lane = 256 and token = token_ for update skip locked loop
    perform duewheel.save(t.queue, t.id, duewheel.end_lease(t, 'snooze', null, null, now_ms), now_ms);
  end loop;
end $$;
