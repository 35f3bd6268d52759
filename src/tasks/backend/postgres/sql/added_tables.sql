
-- The tables that format 1 lacked: those of groups.sql and workers.sql. A new database and an upgraded one both get them here.
do $$
declare
  tasks pg_catalog.pg_class := (select c from pg_catalog.pg_class c where oid = 'duewheel.tasks'::regclass);
  added regclass;
  granted record;
begin
  if pg_catalog.to_regclass('duewheel.groups') is not null then
    return;
  end if;

  -- One row for each task that has a group. An index on duewheel.tasks would do, but an upgrade cannot build one.
  create table duewheel.group_members (
    queue_key bigint not null,
    due_ms bigint not null,
    arrival bigint not null,
    standing smallint not null,      -- see duewheel.standing
    lane smallint not null,          -- 255 - priority
    group_name bytea not null,
    id bytea not null,
    primary key (queue_key, group_name, standing, due_ms, arrival, id)
  );

  -- A group must be looked at by this time. It may have many rows, so that no writer waits for another.
  create table duewheel.group_alarms (queue_key bigint not null, at_ms bigint not null, group_name bytea not null);
  alter table duewheel.group_alarms replica identity full;
  create index group_alarms_by_time on duewheel.group_alarms (queue_key, at_ms);
  create index group_alarms_by_group on duewheel.group_alarms ((~queue_key), group_name, at_ms);

  -- A `Group` of the model, unless it is the default.
  create table duewheel.groups (
    queue_key bigint not null,
    turn_ms bigint,
    turn_arrival bigint,
    reopens_ms bigint,
    turn_lane smallint,
    is_served boolean not null,
    name bytea not null,
    counted_until_ms bigint[],       -- null if empty
    primary key (queue_key, name)
  );
  create index groups_by_turn on duewheel.groups ((~queue_key), turn_lane, turn_ms, turn_arrival, name) where turn_lane is not null;
  create index groups_by_reopening on duewheel.groups ((~queue_key), reopens_ms) where reopens_ms is not null;

  -- `rate` and `window_ms` are null if there is no rate limit.
  create type duewheel.group_policy as (concurrency bigint, is_ordered boolean, rate bigint, window_ms bigint);

  -- One row for each `Store` that is running workers.
  create table duewheel.workers (reporter bigint primary key, seen_ms bigint not null, report text not null);

  -- They get the owner and the users that duewheel.tasks has.
  execute pg_catalog.format('alter type duewheel.group_policy owner to %s', tasks.relowner::regrole);
  foreach added in array '{duewheel.group_members, duewheel.group_alarms, duewheel.groups, duewheel.workers}'::regclass[] loop
    execute pg_catalog.format('alter table %s owner to %s,
      set (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off)', added, tasks.relowner::regrole);
    for granted in select * from pg_catalog.aclexplode(tasks.relacl) loop
      execute pg_catalog.format('grant %s on %s to %s', granted.privilege_type, added,
        case granted.grantee when 0 then 'public' else granted.grantee::regrole::text end);
    end loop;
  end loop;
end $$;
