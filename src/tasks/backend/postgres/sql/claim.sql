
-- Claiming.
--
-- A lane is a priority's waiting tasks, or the leased ones, in order of time. Rows that have left a
-- lane stay in its index until vacuum removes them, which a long transaction anywhere can put off
-- for hours. A claim that began at the lane's start would walk past all of them each time.
--
-- So the client keeps a *bookmark*: for each lane a *head*, before which no row lies, and the
-- snapshot in which that was true. A claim finds the rows that were committed since by their
-- transaction ids, and moves the heads back for them. The order stays exact.
--
-- A due row that another transaction goes on holding would keep its lane's head from moving. So the bookmark
-- lists it apart, as a head whose lane is negative (`~lane`), until it is let go.
--
-- The tasks that wait in groups share the lane -1, which has no head. A claim finds them through turns.sql.
--
-- A lease moves its row to another lane, which costs two index entries. An update in place would spare them only if
-- the page had room. Tasks with one timeout are claimed a page at a time, so that takes a table over twice as large.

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

-- The heads, in order of lane, the rows that are still held, and a snapshot in which all that is true.
create or replace function duewheel.find_heads(key bigint, inout snapshot pg_snapshot, inout heads duewheel.head[], out held duewheel.head[])
language plpgsql as $$
declare
  -- With more new rows than this, starting afresh is usually quicker.
  most_new_rows constant int := 10000;
  new_rows int;
  seen pg_snapshot := snapshot;
  head duewheel.head;
  free duewheel.head[] := '{}';
begin
  held := '{}';
  foreach head in array heads loop
    if head.lane >= 0 then
      free := free || head;
    elsif exists (
      select from duewheel.tasks where queue_key = key and lane = ~head.lane and at_ms = head.at_ms and arrival = head.arrival for update skip locked
    ) then
      free := free || row(~head.lane, head.at_ms, head.arrival)::duewheel.head;
    elsif exists (select from duewheel.tasks where queue_key = key and lane = ~head.lane and at_ms = head.at_ms and arrival = head.arrival) then
      held := held || head;
    end if;
  end loop;

  -- Transaction ids go backwards after a failover that lost commits.
  if pg_snapshot_xmax(seen) <= pg_snapshot_xmax(pg_current_snapshot()) then
    with written as materialized (
      select lane, at_ms, arrival from duewheel.tasks
      where ~queue_key = ~key and written_by >= pg_snapshot_xmax(seen)
        and written_by < (select pg_snapshot_xmax(pg_current_snapshot()))
      union all
      select t.* from (
        select id from pg_snapshot_xip(seen) id where pg_visible_in_snapshot(id, pg_current_snapshot())
        union all select pg_current_xact_id_if_assigned()
      ) writers, lateral (
        select lane, at_ms, arrival from duewheel.tasks where ~queue_key = ~key and written_by = writers.id offset 0
      ) t
      limit most_new_rows
    )
    select pg_current_snapshot(), (select count(*) from written), array(
      select distinct on (lane) row(lane, at_ms, arrival)::duewheel.head from (
        -- One lease may stand for all those of its claim, which end at the same time.
        select lane, at_ms, case when lane < 256 then arrival else -9223372036854775807 end as arrival from written where lane >= 0
        union all select * from unnest(free)
      ) candidates order by lane, at_ms, arrival
    ) into snapshot, new_rows, heads;
    if new_rows < most_new_rows then
      return;
    end if;
  end if;

  select pg_current_snapshot(), array(select row(lane, at_ms, arrival)::duewheel.head from duewheel.lane_fronts(key, 255) where lane >= 0 order by lane)
    || row(256, 0, 0)::duewheel.head, '{}'
  into snapshot, heads, held;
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
    perform duewheel.keep_listed(key, queue) from duewheel.tasks where ctid = places[1];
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

-- So that a slow link can carry the reply.
create or replace function duewheel.most_claim_bytes() returns int language sql immutable as $$
  select 1 << 20
$$;

-- Locks up to `wanted` due rows of one lane, and gives their places and which are suspects. It stops, and says why,
-- before a suspect if it is to, and once `bytes` has reached the most for one claim.
create or replace function duewheel.take(
  key bigint, head duewheel.head, now_ms bigint, wanted int, max_attempts_ int, on_suspect text, inout bytes bigint,
  out places tid[], out suspects boolean[], out stopped text
) language plpgsql as $$
declare
  most_bytes constant int := duewheel.most_claim_bytes();
  sizes int[];
  total bigint;
begin
  select coalesce(array_agg(ctid), '{}'), coalesce(array_agg(is_suspect), '{}'), array_agg(size), bytes + coalesce(sum(size), 0)
  into places, suspects, sizes, total from (
    select ctid, octet_length(payload) as size, duewheel.is_suspect(expiries, attempts, max_attempts_) as is_suspect
    from duewheel.tasks
    where queue_key = key and lane = head.lane and (at_ms, arrival) >= (head.at_ms, head.arrival) and at_ms <= now_ms
      and not (on_suspect = 'pass' and duewheel.is_suspect(expiries, attempts, max_attempts_))
    order by at_ms, arrival limit wanted for update skip locked
  ) candidates;
  if total < most_bytes and (on_suspect <> 'stop' or true <> all (suspects)) then
    bytes := total;
    return;
  end if;
  for i in 1 .. cardinality(places) loop
    stopped := case when bytes >= most_bytes then 'again' when suspects[i] and on_suspect = 'stop' then 'suspect' end;
    if stopped is not null then
      places := places[:i - 1]; suspects := suspects[:i - 1];
      return;
    end if;
    bytes := bytes + sizes[i];
  end loop;
end $$;

-- Leases one due task for each token, in order of delivery.
--
-- `stopped` says why there are fewer tasks than tokens: 'again' if it should be called again at once, 'busy' if
-- it did nothing because a rival kept its turn, 'suspect' if a suspect is next, 'schedule' if a schedule is due, and
-- null if nothing more can be claimed before `wait_us` is over. That is null if nothing is near. `on_suspect` is
-- 'claim', 'stop' or 'pass'. `rate` is null if there is no rate limit.
-- `announcements.rs` explains `caller`, `has_rivals` and `greets`.
create or replace function duewheel.claim(
  key bigint, tokens bigint[], lease_ms bigint, max_attempts_ int, remember_ms_ bigint, keep_dead_ms_ bigint,
  on_suspect text, inout snapshot text, inout bookmark bigint[], forget_from_ms bigint,
  schedule_floor_ms bigint, stop_for_schedules boolean, rate bigint, window_us bigint, caller bigint, has_rivals boolean, greets boolean,
  groups duewheel.group_policy, instance_ bytea,
  out now_ms bigint, out more_to_forget_from_ms bigint, out stopped text, out wait_us bigint,
  out expired_ids bytea[], out transitions text[],
  out ids bytea[], out payloads text[], out versions text[], out priorities smallint[], out attempts_ int[],
  out dues_ms bigint[], out suspects boolean[], out headers_ text[], out group_names bytea[], out places tid[]
) language plpgsql as $$
declare
  -- A rollback sends no NOTIFY, so a due row that is locked is looked at again after this long.
  locked_wait_ms constant int := 100;
  most_held constant int := 32;
  -- Rivals' heads pass no lease that ends this far ahead, unless its commit is late by seconds. So of a longer
  -- lease only one row in each claim has its writer noted, which spares the others an index entry.
  long_lease_ms constant int := 10000;
  now_us bigint;
  horizon_ms bigint;
  wake_ms bigint;
  wake_us bigint;
  lease_end_ms bigint;
  seen pg_snapshot;
  heads duewheel.head[] := '{}';
  held duewheel.head[];
  head duewheel.head;
  moved duewheel.head;
  taken record;
  -- The lanes that were searched as far as this claim had room for.
  searched smallint[] := '{}';
  most int := cardinality(tokens);
  wanted int;
  queue_ bytea;
  is_stopped boolean;
  is_set_back boolean;
  scheduled_ms bigint;
  schedule_ms bigint;
  allowed bigint;
  again_us bigint;
  bytes bigint := 0;
  has_backlog boolean := false;
  writer xid8;
  has_turn boolean := false;
  alarm_ms bigint;
  takes_turns boolean := false;
begin
  for i in 1 .. cardinality(bookmark) by 3 loop
    heads := heads || row(bookmark[i], bookmark[i + 1], bookmark[i + 2])::duewheel.head;
  end loop;
  taken := duewheel.find_heads(key, snapshot::pg_snapshot, heads);
  seen := taken.snapshot; heads := taken.heads; held := taken.held;
  if exists (select from duewheel.groups where queue_key = key union all select from duewheel.group_alarms where queue_key = key) then
    now_ms := duewheel.now_us() / 1000;
    select * into has_turn, alarm_ms from duewheel.group_outlook(key, duewheel.latest_reopening_ms(groups, now_ms));
    takes_turns := has_turn or coalesce(alarm_ms <= now_ms, false);
  end if;
  -- Claims under a rate limit or on groups wait for one another's commits. Each reads the clock only after that.
  if (rate is not null or takes_turns) and not duewheel.wait_for_turn(key) then
    stopped := 'busy';
    return;
  end if;
  now_us := duewheel.now_us();
  now_ms := now_us / 1000;
  horizon_ms := now_ms + duewheel.near_ms();
  wake_ms := horizon_ms;
  lease_end_ms := duewheel.due_ms(now_us + lease_ms * 1000, now_us);

  head := heads[cardinality(heads)];
  -- This head never passes the horizon of its own time.
  is_set_back := head.at_ms > horizon_ms;
  if is_set_back then
    head.at_ms := 0;
    heads[cardinality(heads)] := head;
  end if;
  if (is_set_back or forget_from_ms is not null) and duewheel.rewind_leases(key, lease_end_ms, now_ms) then
    stopped := 'again';
    forget_from_ms := null;
  end if;
  if head.at_ms <= now_ms then
    select * into expired_ids, transitions from duewheel.expire_leases(key, head.at_ms, now_ms);
    -- Their tasks may now be first, and only the next call's heads will show that.
    stopped := case when cardinality(expired_ids) > 0 then 'again' else stopped end;
    searched := searched || head.lane;
  end if;

  select bool_or(is_paused or copy_marker is not null), max(q.scheduled_ms), (
    select next_ms from duewheel.schedules
    where ~queue_key = ~key and next_ms > schedule_floor_ms and next_ms < horizon_ms order by next_ms limit 1)
  into is_stopped, scheduled_ms, schedule_ms from duewheel.queues q where queue_key = key;
  if is_stopped then
    most := 0;
  else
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

  if takes_turns then
    if most > 0 and stopped is null and duewheel.answer_alarms(key, groups, now_us) then
      stopped := 'again';
    end if;
    takes_turns := most > 0 and stopped is null;
  end if;

  places := '{}'; suspects := '{}';
  foreach head in array heads loop
    exit when wanted = 0 or stopped is not null;
    continue when head.lane = 256 or head.at_ms > now_ms;
    taken := duewheel.take(key, head, now_ms, wanted, max_attempts_,
      -- A turn may come before the suspect.
      case when takes_turns and on_suspect = 'stop' then 'claim' else on_suspect end, bytes);
    places := places || taken.places; suspects := suspects || taken.suspects; bytes := taken.bytes; stopped := taken.stopped;
    searched := searched || head.lane;
    wanted := most - cardinality(places);
  end loop;
  if takes_turns then
    taken := duewheel.take_turns(key, places, suspects, most, max_attempts_, on_suspect, groups, now_us);
    if cardinality(places) > 0 and places[cardinality(places)] <> all (taken.places) then
      -- The rows that gave way to turns are not held.
      searched := '{}';
    end if;
    places := taken.places; suspects := taken.suspects; stopped := taken.stopped;
    wanted := most - cardinality(places);
    select * into has_turn, alarm_ms from duewheel.group_outlook(key, null);
  end if;

  if cardinality(places) > 0 then
    writer := pg_current_xact_id();
    with leased as (
      update duewheel.tasks t set
        state = 'leased', lane = 256, at_ms = lease_end_ms, token = chosen.token, ended_by = null,
        written_by = case when lease_ms < long_lease_ms or chosen.position = 1 then writer end,
        attempts = least(attempts, 2147483646) + 1, fell_due = true, claimed_ms = now_ms, instance = instance_,
        keeps_turn = groups.is_ordered and coalesce(not duewheel.is_schedule_group(group_name), false),
        max_attempts = max_attempts_, remember_ms = remember_ms_, keep_dead_ms = keep_dead_ms_, changed_us = now_us
      from unnest(places, tokens[:cardinality(places)]) with ordinality as chosen (place, token, position)
      where t.ctid = chosen.place
      returning chosen.position, t.ctid as place, queue, id, payload, version, priority, attempts, due_ms, headers, group_name
    )
    select array_agg(id), array_agg(payload), array_agg(version::text), array_agg(priority), array_agg(attempts), array_agg(due_ms),
      array_agg(headers), array_agg(group_name), array_agg(place), (array_agg(queue) filter (where position = 1))[1]
    into ids, payloads, versions, priorities, attempts_, dues_ms, headers_, group_names, places, queue_
    from (select * from leased order by position) in_order;
    wake_ms := least(wake_ms, lease_end_ms);
    if is_stopped is null then
      perform duewheel.keep_listed(key, queue_);
    end if;
    if rate is not null then
      perform duewheel.log_claim(key, cardinality(places), rate, window_us, now_us);
    end if;
  end if;

  bookmark := '{}';
  foreach head in array heads loop
    -- A caller that has all its tasks will be back soon, and needs no time to wake at.
    if head.at_ms <= now_ms or wanted > 0 and head.at_ms < horizon_ms then
      moved := duewheel.advance(key, head, horizon_ms);
      -- The same row is still first, although this claim searched from it.
      if moved = head and head.lane = any (searched) and stopped is null and (on_suspect <> 'pass' or head.lane = 256)
        and cardinality(held) < most_held then
        moved.lane := ~head.lane;
        held := array_remove(held, moved) || moved;
        moved := duewheel.advance(key, row(head.lane, head.at_ms, head.arrival + 1)::duewheel.head, horizon_ms);
      end if;
      head := moved;
    end if;
    has_backlog := has_backlog or head.at_ms <= now_ms;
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
  foreach head in array held loop
    wake_ms := least(wake_ms, now_ms + locked_wait_ms);
    bookmark := bookmark || array[head.lane, head.at_ms, head.arrival];
  end loop;
  if has_turn or alarm_ms is not null then
    has_backlog := has_backlog or has_turn or alarm_ms <= now_ms;
    if is_stopped is not true and (allowed <= cardinality(places)) is not true then
      -- A turn that is left although there was room is held, or is a suspect's.
      wake_ms := least(wake_ms, alarm_ms, case when has_turn then now_ms + locked_wait_ms end);
    end if;
  end if;
  snapshot := duewheel.with_own_transaction(seen, pg_current_xact_id_if_assigned());

  if forget_from_ms is not null then
    more_to_forget_from_ms := least(
      duewheel.forget(key, 257, forget_from_ms, now_ms), duewheel.forget(key, 258, forget_from_ms, now_ms));
  end if;
  wake_us := least(wake_ms * 1000, case when allowed <= cardinality(places) then again_us end);
  wait_us := case when wake_us < horizon_ms * 1000 then greatest(0, wake_us - duewheel.now_us()) end;

  -- Calls off the rivals that were about to claim the same tasks. A payload holds at most 8,000 bytes.
  if has_rivals and cardinality(places) > 0 and not has_backlog and rate is null and length(snapshot) < 4000 then
    perform pg_notify('duewheel', concat_ws(' ', key, coalesce(wait_us, -1), seen, caller));
  elsif greets and cardinality(places) = 0 then
    perform pg_notify('duewheel', concat_ws(' ', key, caller));
  end if;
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
