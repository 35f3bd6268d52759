
-- Groups: their members, their alarms, and looking at them. src/tasks/model/group.rs is the specification.
--
-- Whoever changes a task also moves its member and adds an alarm, through a trigger. That locks nothing but the task, so
-- users' transactions wait neither for one another nor for a claim. Only claims write duewheel.groups or delete
-- alarms, and they hold the queue's advisory lock.

create or replace function duewheel.is_schedule_group(name bytea) returns boolean language sql immutable as $$
  select substr(name, 1, 12) = decode('efbfbf', 'hex') || 'schedule:'::bytea
$$;

create or replace function duewheel.policy_of(policy duewheel.group_policy, name bytea)
returns duewheel.group_policy language sql immutable as $$
  select case when duewheel.is_schedule_group(name) then row(1, false, null, null)::duewheel.group_policy else policy end
$$;

-- No rate limit reopens later than this, unless the clock has been set back. It is null if there is no limit.
create or replace function duewheel.latest_reopening_ms(policy duewheel.group_policy, now_ms bigint) returns bigint language sql immutable as $$
  select now_ms + policy.window_ms + duewheel.clock_slack_ms()
$$;

-- Orders a group's members: -1 if it waits and keeps its turn, 255 - priority if it only waits, 256 if leased, 257 if ended.
create or replace function duewheel.standing(state text, keeps_turn boolean, priority smallint) returns smallint language sql immutable as $$
  select (case when state = 'leased' then 256 when state <> 'waiting' then 257 when keeps_turn then -1 else 255 - priority end)::smallint
$$;

-- Whether a group needs an alarm at this time. It does not if it has this transaction's last one, and that is no later.
-- So a flood of tasks leaves few rows.
create or replace function duewheel.needs_alarm(key bigint, name bytea, at_ms bigint) returns boolean language plpgsql as $$
declare
  own text := key::text || ' ' || encode(name, 'hex');
  last text := current_setting('duewheel.alarmed', true);
begin
  if split_part(last, '@', 1) = own then
    if split_part(last, '@', 2)::bigint <= at_ms then
      return false;
    end if;
  end if;
  last := set_config('duewheel.alarmed', own || '@' || at_ms::text, true);
  return true;
end $$;

-- It runs within an entry point, which has pinned the search path and the plans.
create or replace function duewheel.track_member() returns trigger language plpgsql as $$
declare
  has_left boolean := old.group_name is not null and old.state in ('waiting', 'leased');
  alarm_ms bigint;
begin
  if old.group_name is not null then
    delete from duewheel.group_members
    where queue_key = old.queue_key and group_name = old.group_name and standing = duewheel.standing(old.state, old.keeps_turn, old.priority)
      and due_ms = old.due_ms and arrival = old.arrival and id = old.id;
  end if;
  if new.group_name is not null then
    -- A restore of the data alone brings the member first.
    insert into duewheel.group_members values (
      new.queue_key, new.due_ms, new.arrival, duewheel.standing(new.state, new.keeps_turn, new.priority), 255 - new.priority, new.group_name, new.id
    ) on conflict do nothing;
  end if;

  if has_left and duewheel.needs_alarm(old.queue_key, old.group_name, 0) then
    insert into duewheel.group_alarms values (old.queue_key, 0, old.group_name);
  end if;
  if new.group_name is not null and new.state = 'waiting' then
    -- Equal keys take little room in an index.
    alarm_ms := case when new.due_ms * 1000 > duewheel.now_us() then new.due_ms else 0 end;
    if duewheel.needs_alarm(new.queue_key, new.group_name, alarm_ms) then
      insert into duewheel.group_alarms values (new.queue_key, alarm_ms, new.group_name);
    end if;
  end if;
  -- Only a holder's leaving can let another task start. duewheel.wake_consumers announces the tasks that join.
  if has_left and (old.state = 'leased' or old.keeps_turn) then
    perform pg_notify('duewheel', concat_ws(' ', old.queue_key, 0, pg_current_xact_id()));
  end if;
  return null;
end $$;

-- A member that outlasted its task would block its group.
create or replace function duewheel.forget_groups() returns trigger language plpgsql as $$
begin
  delete from duewheel.group_members;
  delete from duewheel.group_alarms;
  delete from duewheel.groups;
  return null;
end $$;

do $$ begin
  if exists (select from pg_catalog.pg_trigger where tgrelid = 'duewheel.tasks'::regclass and tgname = 'track_added_member') then
    return;
  end if;
  create trigger track_added_member after insert on duewheel.tasks for each row
  when (new.group_name is not null) execute function duewheel.track_member();
  -- A claim sees to its own members, and a renewal changes none. Every update but a claim's sets `ended_ms`, so naming
  -- that spares a claim even the condition.
  create trigger track_changed_member after update of ended_ms on duewheel.tasks for each row
  when (coalesce(old.group_name, new.group_name) is not null and new.lane <> 256) execute function duewheel.track_member();
  create trigger track_deleted_member after delete on duewheel.tasks for each row
  when (old.group_name is not null) execute function duewheel.track_member();
  create trigger forget_groups after truncate on duewheel.tasks execute function duewheel.forget_groups();
end $$;

-- One row: whether the group has a task due or started, its next due time, and the member that may start, if any.
-- It reads only the front of each standing, and counts no further than the concurrency.
create or replace function duewheel.next_in_group(key bigint, name bytea, concurrency bigint, now_ms bigint) returns table (
  is_active boolean, next_due_ms bigint, kept bigint, member tid, id bytea, rank duewheel.head
) language sql stable as $$
  with recursive fronts as (
    (select ctid as member, standing, lane, due_ms, arrival, id from duewheel.group_members
     where queue_key = key and group_name = name and standing <= 256 order by standing, due_ms, arrival limit 1)
    union all
    select m.* from fronts, lateral (
      select ctid, standing, lane, due_ms, arrival, id from duewheel.group_members
      where queue_key = key and group_name = name and standing > fronts.standing and standing <= 256 order by standing, due_ms, arrival limit 1
    ) m
  )
  select is_active, next_due_ms, kept, next.* from (
    select count(*) filter (where holders > 0 or due_ms <= now_ms) > 0 as is_active,
      coalesce(max(holders) filter (where standing = 256), 0) as leased, coalesce(max(holders) filter (where standing = -1), 0) as kept,
      min(case when due_ms > now_ms then due_ms else (
        select due_ms from duewheel.group_members
        where queue_key = key and group_name = name and standing = counted.standing and due_ms > now_ms order by due_ms limit 1
      ) end) filter (where standing < 256) as next_due_ms
    from (
      select standing, due_ms, case when standing between 0 and 255 then 0 when concurrency = 1 then 1 else (
        select count(*) from (
          select from duewheel.group_members where queue_key = key and group_name = name and standing = fronts.standing limit concurrency
        ) m) end as holders
      from fronts offset 0
    ) counted
  ) summary left join lateral (
    select member, id, row(lane, due_ms, arrival)::duewheel.head from fronts
    where standing < 256 and due_ms <= now_ms and leased + case when standing = -1 then 0 else kept end < concurrency
    order by lane, due_ms, arrival limit 1
  ) next on true
$$;

-- `Group::look`, given the rank of the member that may start. `g` is null for a group that has no row.
create or replace function duewheel.with_turn(
  g duewheel.groups, is_active boolean, next duewheel.head, policy duewheel.group_policy, now_ms bigint, stamp bigint
) returns duewheel.groups language plpgsql immutable as $$
declare
  counted bigint[] := g.counted_until_ms;
begin
  if counted is not null then
    if counted[cardinality(counted)] > duewheel.latest_reopening_ms(policy, now_ms) then
      -- Those claims count as made now.
      counted := array(select least(ms, now_ms + policy.window_ms) from unnest(counted) ms);
    end if;
    counted := nullif(counted[width_bucket(now_ms, counted) + 1:], '{}');
    g.counted_until_ms := counted;
    if cardinality(counted) >= policy.rate then
      g.reopens_ms := counted[cardinality(counted) - policy.rate + 1]; next := null;
    else
      g.reopens_ms := counted[cardinality(counted)];
    end if;
  end if;
  g.is_served := coalesce(g.is_served and is_active, false);
  if next.lane is null or not g.is_served then
    g.turn_ms := next.at_ms; g.turn_arrival := next.arrival;
  elsif g.turn_lane is null then
    -- Behind all that is due already.
    g.turn_ms := now_ms; g.turn_arrival := stamp;
  end if;
  g.turn_lane := next.lane;
  return g;
end $$;

-- `Group::serve`.
create or replace function duewheel.served(g duewheel.groups, policy duewheel.group_policy, now_us bigint)
returns duewheel.groups language plpgsql immutable as $$
declare
  until_ms bigint := (now_us + 999) / 1000 + policy.window_ms;
  earlier int;
begin
  g.is_served := true; g.turn_lane := null;
  if until_ms is not null then
    earlier := width_bucket(until_ms, g.counted_until_ms);
    g.counted_until_ms := g.counted_until_ms[:earlier] || until_ms || g.counted_until_ms[earlier + 1:];
  end if;
  return g;
end $$;

-- Looks at these groups and saves them. If `is_serving`, a task of each has just been taken, in this order.
create or replace function duewheel.look_at_groups(key bigint, names bytea[], is_serving boolean, policy duewheel.group_policy, now_us bigint)
returns void language plpgsql as $$
declare
  now_ms bigint := now_us / 1000;
  shared_stamp bigint := nextval('duewheel.arrival');
begin
  with given as materialized (
    select name, duewheel.policy_of(policy, name) as own, case when is_serving then nextval('duewheel.arrival') else shared_stamp end as stamp
    from unnest(names) name
  ), looked as materialized (
    select given.name, place, old, next_due_ms, duewheel.with_turn(
      case when is_serving then duewheel.served(old, own, now_us) else old end, is_serving or is_active, rank, own, now_ms, stamp) as new
    from given
    left join lateral (select ctid as place, g as old from duewheel.groups g where queue_key = key and name = given.name offset 0) stored on true
    left join lateral (
      -- Serving has filled a group that has room for one.
      select * from duewheel.next_in_group(key, given.name, (own).concurrency, now_ms) where not is_serving or (own).concurrency > 1 offset 0
    ) members on true
  ), judged as (
    select *, not (new).is_served and (new).turn_lane is null and (new).reopens_ms is null as is_idle from looked
  ), deleted as (
    delete from duewheel.groups where ctid = any (array(select place from judged where is_idle and place is not null))
  ), updated as (
    update duewheel.groups g set
      turn_lane = (new).turn_lane, turn_ms = (new).turn_ms, turn_arrival = (new).turn_arrival,
      is_served = (new).is_served, reopens_ms = (new).reopens_ms, counted_until_ms = (new).counted_until_ms
    from judged where g.ctid = place and not is_idle and new is distinct from old
  ), inserted as (
    -- A group with no row has not been served.
    insert into duewheel.groups (queue_key, name, is_served, turn_lane, turn_ms, turn_arrival)
    select key, name, false, (new).turn_lane, (new).turn_ms, (new).turn_arrival from judged where not is_idle and place is null
  )
  insert into duewheel.group_alarms select key, next_due_ms, name from looked where next_due_ms is not null and not is_serving;
end $$;

-- One row: whether any group has a turn, and when one must next be looked at. One that reopens after `latest_ms` must be now.
create or replace function duewheel.group_outlook(key bigint, latest_ms bigint) returns table (has_turn boolean, alarm_ms bigint)
language sql stable as $$
  select
    (select true from duewheel.groups where ~queue_key = ~key and turn_lane is not null order by turn_lane limit 1) is not null,
    least(
      (select at_ms from duewheel.group_alarms where queue_key = key order by at_ms limit 1),
      (select reopens_ms from duewheel.groups where ~queue_key = ~key and reopens_ms is not null order by reopens_ms limit 1),
      (select 0 from duewheel.groups where ~queue_key = ~key and reopens_ms > latest_ms order by reopens_ms limit 1))
$$;

-- Looks at some of the groups whose alarms have come. Says whether the claim must wait for more.
create or replace function duewheel.answer_alarms(key bigint, policy duewheel.group_policy, now_us bigint)
returns boolean language plpgsql as $$
declare
  most constant int := 2048;
  most_deleted constant int := 32768;
  -- With this many, claims go on. Otherwise a flood of new groups could outrun the looks, and stop the whole queue.
  enough_turns constant int := 4096;
  now_ms bigint := now_us / 1000;
  latest_ms bigint := duewheel.latest_reopening_ms(policy, now_ms);
  names bytea[];
  rung int;
  deleted int;
begin
  select array_agg(distinct name), count(*) into names, rung from (
    (select group_name as name from duewheel.group_alarms where queue_key = key and at_ms <= now_ms order by at_ms)
    union all (select name from duewheel.groups where ~queue_key = ~key and reopens_ms <= now_ms order by reopens_ms)
    union all (select name from duewheel.groups where ~queue_key = ~key and reopens_ms > latest_ms order by reopens_ms)
    limit most
  ) ringing;
  if rung = 0 then
    return false;
  end if;
  -- The alarms go before the members are read, so a change that the look misses keeps its alarm. The latest go
  -- first, so a group that has too many goes on ringing.
  delete from duewheel.group_alarms where ctid = any (array(
    select a.* from unnest(names) name, lateral (
      select ctid from duewheel.group_alarms where ~queue_key = ~key and group_name = name order by at_ms desc offset 0
    ) a limit most_deleted));
  get diagnostics deleted = row_count;
  perform set_config('duewheel.alarmed', '', true);
  perform duewheel.look_at_groups(key, names, false, policy, now_us);
  return (rung = most or deleted = most_deleted) and not exists (
    select from duewheel.groups where ~queue_key = ~key and turn_lane is not null order by turn_lane offset enough_turns - 1);
end $$;
