-- Rate limits. src/tasks/model/rate.rs is their specification. The caller holds the queue's advisory lock.

create or replace function duewheel.last_logged(key bigint) returns duewheel.claim_log language plpgsql as $$
begin
  return (select l from duewheel.claim_log l where ~queue_key = ~key order by place desc limit 1);
end $$;

-- False if a rival keeps its turn beyond the lock timeout. The calls that share this transaction then go on.
create or replace function duewheel.wait_for_turn(key bigint) returns boolean language plpgsql as $$
begin
  perform pg_advisory_xact_lock(key);
  return true;
exception when lock_not_available then
  return false;
end $$;

-- How many tasks may be claimed now, and when to ask again once they have been.
create or replace function duewheel.allowance(key bigint, rate bigint, window_us bigint, now_us bigint, out allowed bigint, out again_us bigint)
language plpgsql as $$
declare
  last duewheel.claim_log := duewheel.last_logged(key);
  first duewheel.claim_log;
begin
  if duewheel.is_set_back(last.at_us / 1000, now_us / 1000) then
    -- The claims that still count become one entry, made now.
    select total_before into last.total_before from duewheel.claim_log
    where queue_key = key and at_us > now_us - last.longest_window_us order by at_us, total limit 1;
    last.at_us := now_us; last.first_place := last.place;
    delete from duewheel.claim_log where queue_key = key;
    insert into duewheel.claim_log select (last).*;
  end if;
  select * into first from duewheel.claim_log where queue_key = key and at_us > now_us - window_us order by at_us, total limit 1;
  allowed := rate - case when found then last.total - first.total_before else 0 end;
  again_us := coalesce(first.at_us, now_us) + window_us;
end $$;

-- Each row says where the log starts, so that no search has to pass the rows that were deleted.
create or replace function duewheel.log_claim(key bigint, taken int, rate bigint, window_us bigint, now_us bigint)
returns void language plpgsql as $$
declare
  fewest_kept constant int := 256;
  last duewheel.claim_log := duewheel.last_logged(key);
  new_place bigint := coalesce(last.place + 1, 0);
  oldest bigint := coalesce(last.first_place, 0);
  dropped int;
begin
  rate := greatest(rate, last.largest_count);
  window_us := greatest(window_us, last.longest_window_us);
  delete from duewheel.claim_log
  where ~queue_key = ~key and place between oldest and least(oldest + 1, new_place - fewest_kept)
    and (place <= new_place - rate or at_us + window_us <= now_us);
  get diagnostics dropped = row_count;
  insert into duewheel.claim_log values (
    key, greatest(now_us, last.at_us), coalesce(last.total, 0) + taken, coalesce(last.total, 0), rate, window_us,
    new_place, oldest + dropped);
end $$;

