
-- The rules, as functions from one row to another. src/tasks/model/rules.rs is their specification.
-- A row whose state is null stands for a free id.

-- A queue's number is a hash of its name. With a table of numbers, a queue's first add would hold
-- up every other until its transaction ended.
create or replace function duewheel.queue_key(queue bytea) returns bigint language sql stable as $$
  select ('x' || encode(substr(sha256(queue), 1, 8), 'hex'))::bit(64)::bigint
$$;

-- Not now(), which stands still during a transaction.
create or replace function duewheel.now_us() returns bigint language sql volatile as $$
  select (date_part('epoch', clock_timestamp()) * 1e6)::bigint
$$;

-- The client looks once a second for the queues that have something this near. So nothing further off needs a
-- claim's timer.
create or replace function duewheel.near_ms() returns bigint language sql immutable as $$
  select 2000::bigint
$$;

-- A step back of the clock that is no larger is waited out.
create or replace function duewheel.clock_slack_ms() returns bigint language sql immutable as $$
  select 5000::bigint
$$;

-- Whether the clock has been set back since it showed `noted_ms`.
create or replace function duewheel.is_set_back(noted_ms bigint, now_ms bigint) returns boolean language sql immutable as $$
  select noted_ms > now_ms + duewheel.clock_slack_ms()
$$;

-- A future time rounds up, so that it is never early. Any other is due at once.
create or replace function duewheel.due_ms(time_us bigint, now_us bigint) returns bigint language sql immutable as $$
  select (time_us + case when time_us > now_us then 999 else 0 end) / 1000
$$;

create or replace function duewheel.job_of(t duewheel.tasks) returns duewheel.job language sql immutable as $$
  select row(t.version, t.priority, t.due_ms, t.arrival, t.attempts, t.fell_due, t.payload, t.headers, t.error, t.group_name)::duewheel.job
$$;

create or replace function duewheel.with_job(t duewheel.tasks, j duewheel.job, state text)
returns duewheel.tasks language plpgsql immutable as $$
begin
  t.state := state; t.version := j.version; t.priority := j.priority; t.due_ms := j.due_ms;
  t.arrival := j.arrival; t.attempts := j.attempts; t.fell_due := j.fell_due;
  t.payload := j.payload; t.headers := j.headers; t.error := j.error; t.group_name := j.group_name;
  return t;
end $$;

-- The job that has yet to run: the waiting one, or a lease's successor.
create or replace function duewheel.pending(t duewheel.tasks) returns duewheel.job language sql immutable as $$
  select case when t.state = 'waiting' then duewheel.job_of(t) else t.successor end
$$;

create or replace function duewheel.with_pending(t duewheel.tasks, j duewheel.job)
returns duewheel.tasks language plpgsql immutable as $$
begin
  if t.state = 'leased' then
    t.successor := j;
    return t;
  end if;
  return duewheel.with_job(t, j, 'waiting');
end $$;

create or replace function duewheel.finish(t duewheel.tasks, ended_ms bigint, forget_ms bigint)
returns duewheel.tasks language plpgsql immutable as $$
begin
  t.state := 'done'; t.ended_ms := ended_ms; t.at_ms := forget_ms;
  t.payload := null; t.headers := null; t.error := null; t.expiries := 0; t.keeps_turn := false;
  t.successor := null; t.earlier := null; t.earlier_ended_ms := null; t.earlier_forget_ms := null;
  return t;
end $$;

-- What is left once a task is dropped: the done version before it, or null.
create or replace function duewheel.fall_back(t duewheel.tasks, now_ms bigint) returns duewheel.tasks language sql immutable as $$
  select case when t.earlier_forget_ms > now_ms then
    duewheel.finish(duewheel.with_job(t, t.earlier, 'done'), t.earlier_ended_ms, t.earlier_forget_ms)
  end
$$;

-- However the old version ended, it counts as done from now on, so that it never runs again.
create or replace function duewheel.supersede(t duewheel.tasks, j duewheel.job, ended_ms bigint, forget_ms bigint)
returns duewheel.tasks language plpgsql immutable as $$
begin
  t := duewheel.finish(t, ended_ms, forget_ms);
  t.earlier := duewheel.job_of(t); t.earlier_ended_ms := ended_ms; t.earlier_forget_ms := forget_ms;
  return duewheel.with_job(t, j, 'waiting');
end $$;

-- What ending a lease in this way does to its task. Null for what the client does not log.
create or replace function duewheel.transition(t duewheel.tasks, ending text, error bytea default null)
returns text language sql immutable as $$
  select case
    when (t.successor).version is not null and ending in ('retry', 'bury') and error is not null then 'failed_and_superseded'
    when (t.successor).version is not null then 'superseded'
    when ending = 'bury' or ending in ('retry', 'expire') and t.attempts >= t.max_attempts then 'dead'
    when ending = 'expire' and t.expiries + 1 >= 5 then 'dead'
    when ending in ('retry', 'expire') then 'retried'
  end
$$;

-- The row's failures, with its present attempt as the last of at most ten.
create or replace function duewheel.with_failure(t duewheel.tasks, error bytea, at_ms bigint) returns bytea language plpgsql immutable as $$
declare
  count int := coalesce(get_byte(t.failures, 0), 0);
  kept bytea := coalesce(substr(t.failures, 2), '');
  instance bytea := coalesce(t.instance, '');
  added bytea := int4send(t.attempts) || int8send(at_ms) || substr(int2send(length(instance)::smallint), 2) || instance || substr(error, 1, 1024);
begin
  if count = 10 then
    count := count - 1; kept := substr(kept, 3 + 256 * get_byte(kept, 0) + get_byte(kept, 1));
  end if;
  return substr(int2send((count + 1)::smallint), 2) || kept || int2send(length(added)::smallint) || added;
end $$;

-- `ending` is ack, retry, bury, snooze or expire. Without `due_ms` the task keeps its due time, and a
-- snooze then only gives it back. The lease ends at the time `end_ms`.
create or replace function duewheel.end_lease(t duewheel.tasks, ending text, due_ms bigint, error bytea, end_ms bigint)
returns duewheel.tasks language plpgsql immutable as $$
declare
  transition text := duewheel.transition(t, ending, error);
  successor duewheel.job := t.successor;
begin
  if error is not null then
    t.failures := duewheel.with_failure(t, error, end_ms);
  end if;
  t.expiries := case when ending = 'expire' then t.expiries + 1 when ending = 'snooze' and due_ms is null then t.expiries else 0 end;
  if successor.version is not null then
    successor.error := case when transition = 'failed_and_superseded' then error end;
    return duewheel.supersede(t, successor, end_ms, end_ms + t.remember_ms);
  elsif ending = 'ack' then
    return duewheel.finish(t, end_ms, end_ms + t.remember_ms);
  elsif transition = 'dead' then
    t.state := 'dead'; t.ended_ms := end_ms; t.at_ms := end_ms + t.keep_dead_ms; t.keeps_turn := false;
    -- An earlier expiry is not what it died of.
    t.error := coalesce(error, nullif(t.error, 'the lease expired'), 'out of attempts');
  else
    t.state := 'waiting'; t.due_ms := coalesce(due_ms, t.due_ms); t.error := coalesce(error, t.error);
    if ending = 'snooze' then
      t.attempts := t.attempts - 1;
    end if;
  end if;
  return t;
end $$;

-- When a lease was granted or last renewed.
create or replace function duewheel.leased_since_ms(t duewheel.tasks) returns bigint language sql immutable as $$
  select coalesce(t.renewed_ms, t.changed_us / 1000)
$$;

-- Applies what time alone does: a lease expires, and a done or dead task is forgotten.
create or replace function duewheel.apply_time(t duewheel.tasks, now_ms bigint)
returns duewheel.tasks language plpgsql immutable as $$
begin
  if t.state = 'leased' and t.at_ms <= now_ms then
    t := duewheel.end_lease(t, 'expire', null, 'the lease expired', t.at_ms);
  elsif t.state = 'leased' then
    -- A lease from a clock that has since been set back has its length from now.
    t.renewed_ms := duewheel.leased_since_ms(t);
    if duewheel.is_set_back(t.renewed_ms, now_ms) then
      t.at_ms := t.at_ms - (t.renewed_ms - now_ms); t.renewed_ms := now_ms;
    end if;
  end if;
  if t.state in ('done', 'dead') and t.at_ms <= now_ms then
    return duewheel.fall_back(t, now_ms);
  end if;
  return t;
end $$;

create or replace function duewheel.describe(j duewheel.job) returns json language sql stable as $$
  select case when j.version is not null then json_build_array(
    j.version, j.priority, j.due_ms, greatest(j.arrival, 0), j.attempts, j.fell_due, j.payload, j.headers, encode(j.error, 'hex'),
    encode(j.group_name, 'hex')
  ) end
$$;

-- The whole row as JSON, which `records.rs` reads. It is 'null' for a free id.
create or replace function duewheel.status(t duewheel.tasks, now_ms bigint) returns text language sql stable as $$
  select case when t.state is null then 'null' else json_build_array(
    now_ms, t.state, duewheel.describe(duewheel.job_of(t)), t.at_ms, t.ended_ms,
    t.max_attempts, t.remember_ms, t.keep_dead_ms, duewheel.describe(t.successor),
    duewheel.describe(t.earlier), t.earlier_ended_ms, t.earlier_forget_ms, t.expiries, t.keeps_turn,
    t.claimed_ms, encode(t.instance, 'hex'), encode(t.failures, 'hex')
  )::text end
$$;

create or replace function duewheel.lane(state text, priority smallint, group_name bytea) returns smallint language sql immutable as $$
  select (case state
    when 'waiting' then case when group_name is null then 255 - priority else -1 end
    when 'leased' then 256 when 'done' then 257 else 258
  end)::smallint
$$;

create or replace function duewheel.unchanged(answer text) returns duewheel.decision language sql immutable as $$
  select row(answer, false, null, null)::duewheel.decision
$$;

create or replace function duewheel.changed(answer text, t duewheel.tasks, transition text default null)
returns duewheel.decision language sql immutable as $$
  select row(answer, true, t, transition)::duewheel.decision
$$;

create or replace function duewheel.decide_add(t duewheel.tasks, c duewheel.call, due_ms bigint, now_ms bigint)
returns duewheel.decision language plpgsql immutable as $$
declare
  held duewheel.job := duewheel.pending(t);
  given duewheel.job := row(c.version, c.priority, due_ms, c.arrival, 0, false, c.payload, c.headers, null, c.detail);
begin
  if c.on_duplicate = 'supersede' and t.state is not null then
    given.version := greatest(given.version, least(coalesce(held.version, t.version) + 1, 18446744073709551615));
  end if;
  if t.state is null then
    t.expiries := 0; t.keeps_turn := false;
    return duewheel.changed('new', duewheel.with_job(t, given, 'waiting'));
  elsif held.version is not null then
    if given.version < held.version or given.version = held.version and (
      c.on_duplicate = 'keep_first'
      or c.on_duplicate = 'keep_best' and (-given.priority, given.due_ms) >= (-held.priority, held.due_ms)
    ) then
      return duewheel.unchanged('duplicate');
    elsif given.version = held.version then
      -- The same version is the same work, so it gains no attempts and no new chance to cancel.
      given.attempts := held.attempts; given.error := held.error;
      given.fell_due := held.fell_due or held.due_ms <= now_ms;
    elsif t.state = 'waiting' then
      t.expiries := 0;
    end if;
    if t.state = 'waiting' then
      t.keeps_turn := t.keeps_turn and given.version = held.version and given.group_name is not distinct from held.group_name;
    end if;
    return duewheel.changed('replaced', duewheel.with_pending(t, given));
  elsif given.version <= t.version then
    return duewheel.unchanged(case t.state when 'leased' then 'already_running' else 'already_done' end);
  elsif t.state = 'leased' then
    return duewheel.changed('new', duewheel.with_pending(t, given));
  elsif t.state = 'done' then
    return duewheel.changed('new', duewheel.supersede(t, given, t.ended_ms, t.at_ms));
  end if;
  return duewheel.changed('new', duewheel.supersede(t, given, t.ended_ms, now_ms + c.remember_ms), 'superseded');
end $$;

-- If a payload is given, a task with another one stays.
create or replace function duewheel.decide_cancel(t duewheel.tasks, payload text, now_ms bigint)
returns duewheel.decision language plpgsql immutable as $$
declare
  j duewheel.job := duewheel.pending(t);
begin
  if t.state is null then
    return duewheel.unchanged('not_found');
  elsif j.version is null or j.fell_due or j.due_ms <= now_ms then
    return duewheel.unchanged('too_late');
  elsif j.payload <> payload then
    return duewheel.unchanged('kept ' || j.payload);
  elsif t.state = 'leased' then
    t.successor := null;
  else
    t := duewheel.fall_back(t, now_ms);
  end if;
  return duewheel.changed('cancelled', t);
end $$;

-- reschedule, postpone, set_priority, revive and withdraw.
create or replace function duewheel.decide_edit(t duewheel.tasks, c duewheel.call, due_ms bigint, now_ms bigint)
returns duewheel.decision language plpgsql immutable as $$
declare
  j duewheel.job := duewheel.pending(t);
  hundred_years_ms constant bigint := 36525 * 86400000::bigint;
begin
  if c.action = 'withdraw' and t.state = 'waiting' and t.attempts = 0 then
    return duewheel.changed('yes', duewheel.fall_back(t, now_ms));
  elsif c.action = 'revive' and t.state = 'dead' then
    j := duewheel.job_of(t);
    j.attempts := 0; j.error := null; j.due_ms := now_ms; t.expiries := 0;
  elsif c.action in ('revive', 'withdraw') or j.version is null or c.action = 'postpone' and j.due_ms <= now_ms then
    return duewheel.unchanged('no');
  elsif c.action = 'postpone' then
    j.due_ms := j.due_ms + c.after_us / 1000;
    if j.due_ms > now_ms + hundred_years_ms then
      return duewheel.unchanged('too_far');
    end if;
  elsif c.action = 'reschedule' then
    j.fell_due := j.fell_due or j.due_ms <= now_ms; j.due_ms := due_ms;
  else
    j.priority := c.priority;
  end if;
  return duewheel.changed('yes', duewheel.with_pending(t, j));
end $$;

-- holds, renew, and the endings.
create or replace function duewheel.decide_lease(t duewheel.tasks, c duewheel.call, due_ms bigint, now_ms bigint)
returns duewheel.decision language plpgsql immutable as $$
begin
  if t.state is distinct from 'leased' or t.token <> c.token then
    -- A call whose reply was lost may come again.
    return duewheel.unchanged(case when t.token = c.token and t.ended_by = c.action then 'yes' else 'no' end);
  elsif c.action = 'holds' then
    return duewheel.unchanged('yes');
  elsif c.action = 'renew' then
    t.at_ms := due_ms; t.renewed_ms := now_ms;
    return duewheel.changed('yes', t);
  end if;
  t.ended_by := c.action;
  return duewheel.changed(
    'yes', duewheel.end_lease(t, c.action, due_ms, c.detail, now_ms),
    duewheel.transition(t, c.action, c.detail));
end $$;

create or replace function duewheel.decide(t duewheel.tasks, c duewheel.call, now_us bigint)
returns duewheel.decision language plpgsql stable as $$
declare
  now_ms bigint := now_us / 1000;
  time_us bigint := coalesce(c.at_us, now_us + c.after_us);
  due_ms bigint := duewheel.due_ms(time_us, now_us);
begin
  t := duewheel.apply_time(t, now_ms);
  case
    when c.action = 'add' then return duewheel.decide_add(t, c, due_ms, now_ms);
    when c.action = 'cancel' then return duewheel.decide_cancel(t, c.payload, now_ms);
    when c.action = 'remove' and t.state is not null then
      return duewheel.changed(duewheel.status(t, now_ms), null);
    when c.action in ('status', 'remove') then return duewheel.unchanged(duewheel.status(t, now_ms));
    when c.token is null then return duewheel.decide_edit(t, c, due_ms, now_ms);
    else return duewheel.decide_lease(t, c, due_ms, now_ms);
  end case;
end $$;
