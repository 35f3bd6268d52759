
-- Upgrades the tables from format 1. No row is rewritten, so their locks are held only briefly.
do $$
declare
  format int := (select max(version) from duewheel.format);
  own_lock_timeout text := pg_catalog.current_setting('lock_timeout');
begin
  if format = 2 then
    return;
  elsif format is distinct from 1 then
    raise 'the schema duewheel is in format %, which this release cannot upgrade', format;
  end if;
  -- Everyone else's statements wait behind a lock that is asked for, so give up soon.
  set local lock_timeout = 400;
  lock table duewheel.tasks, duewheel.queues;
  perform pg_catalog.set_config('lock_timeout', own_lock_timeout, true);

  alter table duewheel.tasks add expiries smallint not null default 0, add renewed_ms bigint;
  alter table duewheel.queues add scheduled_ms bigint;
  create index queues_being_copied on duewheel.queues (queue) where copy_marker is not null;
  -- Without these, an old instance that is still connected can neither claim nor change a task. The
  -- others are replaced in place, which keeps their grants.
  drop function duewheel.run_batch, duewheel.claim, duewheel.change, duewheel.decide_cancel,
    duewheel.stats, duewheel.wait_for_turn;
  update duewheel.format set version = 2;
end $$;
