-- duewheel's schema, format 2, for PostgreSQL 13 or later. Run it in one transaction. It installs the
-- tables or upgrades them, replaces the functions, and can be run again.
--
-- Only `duewheel.add` and `duewheel.cancel` are for your own use. The rest may change.

do $$ begin
  -- `if not exists` would need the right to create schemas even where this one is there already.
  if not exists (select from pg_catalog.pg_namespace where nspname = 'duewheel') then
    create schema duewheel;
  elsif pg_catalog.to_regclass('duewheel.format') is not null then
    return;
  end if;

  -- One row, which has the tables' format and tells this store from every other.
  create table duewheel.format (version int primary key, store_id uuid not null default pg_catalog.gen_random_uuid());

  -- Breaks ties in the order of delivery. A cache would break that order between sessions.
  create sequence duewheel.arrival cache 1;

  -- One version of a task.
  create type duewheel.job as (
    version numeric, priority smallint, due_ms bigint, arrival bigint,
    attempts int, fell_due boolean, payload text, headers text, error bytea, group_name bytea
  );

  -- One row for each id. Times are milliseconds since 1970. Names, ids and errors are `bytea`, since
  -- `text` refuses NUL, and payloads are `text`, since `jsonb` refuses \u0000.
  create table duewheel.tasks (
    queue_key bigint not null,       -- see duewheel.queue_key
    at_ms bigint not null,           -- when it is due, its lease ends, or it is forgotten
    arrival bigint not null,
    due_ms bigint not null,
    written_by xid8,                 -- the transaction that last wrote it, if claims must notice that
    token bigint,                    -- of its lease, or of the last one
    remember_ms bigint,              -- from the options of the handle that claimed it
    keep_dead_ms bigint,             -- likewise
    changed_us bigint,               -- when a call other than a renewal last updated it, in microseconds
    ended_ms bigint,                 -- while done or dead: since when
    earlier_ended_ms bigint,
    earlier_forget_ms bigint,
    attempts int not null,
    max_attempts int,                -- from the options of the handle that claimed it
    lane smallint not null,          -- 255 - priority if waiting, but -1 in a group; 256 if leased, 257 done, 258 dead
    priority smallint not null,
    fell_due boolean not null,       -- it was claimed, or was due before its due time changed
    state text not null,             -- waiting (due ones too), leased, done or dead
    ended_by text,                   -- the call that ended the last lease, to recognise a repeat
    version numeric not null,
    queue bytea not null,
    id bytea not null,
    payload text,
    headers text,                    -- a JSON object, if it has any
    error bytea,
    successor duewheel.job,          -- a higher version, held until the lease ends
    earlier duewheel.job,            -- the done version that comes back if this one is cancelled or forgotten
    expiries smallint not null default 0,  -- how many of its leases have expired in a row
    renewed_ms bigint,               -- when its lease was last renewed, if it was
    group_name bytea,
    claimed_ms bigint,               -- while leased: since when, and by whom
    instance bytea,
    failures bytea,                  -- of every version, as src/tasks/backend/server/failures.rs packs them
    keeps_turn boolean not null default false,  -- it holds a place in its group until it is done or dead
    primary key (queue, id)
  ) with (
    -- Every row is rewritten twice in its life, so vacuum must come early and work fast. Truncating
    -- the table would lock it.
    autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off
  );

  -- Each index names the queue in a different way, so that a query can use only one of them. A
  -- queue's table is often empty when its statistics are taken, and the planner would choose badly.
  create index tasks_in_order on duewheel.tasks (queue_key, lane, at_ms, arrival);
  create index tasks_by_writer on duewheel.tasks ((~queue_key), written_by) where written_by is not null;

  -- A queue is listed if it has a row here or in duewheel.tasks. It may have several here: with a unique
  -- key, the first transaction to list it would hold up every other.
  create table duewheel.queues (
    queue_key bigint not null,
    queue bytea not null,
    is_paused boolean not null default false,
    copy_marker text,                -- while a copy into it is unfinished
    scheduled_ms bigint              -- the latest time from which a schedule was worked out, in whole seconds
  );
  -- A table that is published for replication can be updated only if it has an identity.
  alter table duewheel.queues replica identity full;
  create index queues_by_key on duewheel.queues (queue_key);
  create index queues_being_copied on duewheel.queues (queue) where copy_marker is not null;

  -- The client works out a schedule's occurrences, from its definition.
  create table duewheel.schedules (
    queue_key bigint not null,
    name bytea not null,
    revision bigint not null,        -- differs after each change
    next_ms bigint not null,         -- the first occurrence that is not yet a task
    last_ms bigint,
    definition text not null,
    primary key (queue_key, name)
  ) with (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
  create index schedules_by_time on duewheel.schedules ((~queue_key), next_ms, name);

  -- One row for each call that claimed tasks under a rate limit. src/tasks/model/rate.rs describes it.
  create table duewheel.claim_log (
    queue_key bigint not null,
    at_us bigint not null,
    total bigint not null,
    total_before bigint not null,
    largest_count bigint not null,
    longest_window_us bigint not null,
    place bigint not null,           -- counts the queue's rows
    first_place bigint not null,     -- of the oldest row that is kept
    primary key (queue_key, at_us, total)
  ) with (autovacuum_vacuum_cost_delay = 0, vacuum_truncate = off);
  create index claim_log_by_place on duewheel.claim_log ((~queue_key), place);

  -- One call on one id. Each action uses only some of the fields. None can be added: a call that has waited for an
  -- upgrade goes on in the old functions, which list them all.
  create type duewheel.call as (
    action text, queue bytea, id bytea,
    at_us bigint, after_us bigint,   -- a time, or else a length
    token bigint,
    detail bytea,                    -- an ending's error, or an added task's group
    payload text, priority smallint, version numeric, on_duplicate text, remember_ms bigint,
    arrival bigint, headers text
  );

  -- The result of a rule. `task` is to be saved only if `is_changed`.
  create type duewheel.decision as (answer text, is_changed boolean, task duewheel.tasks, transition text);

  -- The answer to the call at this position of the batch.
  create type duewheel.reply as (position int, answer text, transitions text);

  -- Where a lane starts: see claim.sql.
  create type duewheel.head as (lane smallint, at_ms bigint, arrival bigint);
end $$;
