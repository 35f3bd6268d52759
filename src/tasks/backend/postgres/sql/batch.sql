
-- Batches of calls, on the store's own connections. The common cases of add, ack and cancel are one
-- statement each, and every other call goes through duewheel.run.
--
-- A batch waits for no lock beyond its `lock_timeout`. So a user's open transaction holds up only
-- the calls on its own ids, and two batches cannot deadlock.
--
-- Ids are looked up in `lateral` subqueries, which `offset 0` keeps apart. As an ordinary join, with
-- statistics from an empty table, the look-up would become a scan of the whole queue.
--
-- A row that was found without a lock is then named by its `ctid` and its `xmin`. Servers from before
-- November 2025 do not check a `ctid` again after a concurrent update, and would write to the new row.

-- Adds the tasks whose ids have no row. The planner expects one call, and would join them all with
-- a loop in a loop.
create or replace function duewheel.add_new(calls duewheel.call[], now_us bigint) returns duewheel.reply[]
language plpgsql set enable_nestloop = off as $$
declare
  replies duewheel.reply[];
  writer xid8 := pg_current_xact_id();
begin
  with given as materialized (
    select *, duewheel.due_ms(coalesce(at_us, now_us + after_us), now_us) as due
    from unnest(calls) with ordinality where action = 'add'
  ), queues as materialized (
    select queue, duewheel.queue_key(queue) as key from given group by queue
  ), inserted as (
    insert into duewheel.tasks
      (queue_key, queue, id, state, lane, at_ms, due_ms, arrival, written_by, attempts, fell_due, priority, version, payload, headers)
    select key, queue, id, 'waiting', 255 - priority, due, due, arrival, writer, 0, false, priority, version, payload, headers
    from given join queues using (queue) order by queue, id, ordinality
    on conflict (queue, id) do nothing
    returning arrival
  )
  select array_agg(row(ordinality, 'new', null)::duewheel.reply) into replies from given join inserted using (arrival);
  return replies;
exception when lock_not_available then
  return null;
end $$;

-- Acknowledges the leases that are in force and have no successor.
create or replace function duewheel.ack_plain(calls duewheel.call[], now_us bigint) returns duewheel.reply[] language plpgsql as $$
declare
  now_ms bigint := now_us / 1000;
  replies duewheel.reply[];
begin
  with held as materialized (
    select c.ordinality, t.* from unnest(calls) with ordinality c, lateral (
      select ctid as place, xmin as maker, remember_ms from duewheel.tasks
      where queue = c.queue and id = c.id and state = 'leased' and token = c.token
        and at_ms - now_ms > 0 and (successor).version is null
      offset 0
    ) t where c.action = 'ack'
  ), remembered as (
    update duewheel.tasks t set
      state = 'done', lane = 257, at_ms = now_ms + t.remember_ms, written_by = null, ended_by = 'ack',
      ended_ms = now_ms, changed_us = now_us, payload = null, headers = null, error = null,
      earlier = null, earlier_ended_ms = null, earlier_forget_ms = null
    from held where t.ctid = held.place and t.xmin = held.maker and held.remember_ms > 0 returning held.ordinality
  ), forgotten as (
    delete from duewheel.tasks t
    using held where t.ctid = held.place and t.xmin = held.maker and held.remember_ms = 0 returning held.ordinality
  )
  select array_agg(row(ordinality, 'yes', null)::duewheel.reply) into replies
  from (table remembered union all table forgotten) acked;
  return replies;
exception when lock_not_available then
  return null;
end $$;

-- Answers the cancels of tasks that are waiting and follow no earlier version.
create or replace function duewheel.cancel_plain(calls duewheel.call[], now_ms bigint) returns duewheel.reply[] language plpgsql as $$
declare
  replies duewheel.reply[];
begin
  with waiting as materialized (
    select c.ordinality, t.* from unnest(calls) with ordinality c, lateral (
      select ctid as place, xmin as maker, nullif(payload, c.payload) as other_payload from duewheel.tasks
      where queue = c.queue and id = c.id and state = 'waiting' and not fell_due
        and due_ms > now_ms and earlier_forget_ms is null
      offset 0
    ) t where c.action = 'cancel'
  ), cancelled as (
    delete from duewheel.tasks t using waiting
    where t.ctid = waiting.place and t.xmin = waiting.maker and other_payload is null
    returning waiting.ordinality, 'cancelled' as answer
  )
  select array_agg(row(ordinality, answer, null)::duewheel.reply) into replies
  from (table cancelled union all select ordinality, 'kept ' || other_payload from waiting where other_payload is not null) answered;
  return replies;
exception when lock_not_available then
  return null;
end $$;

-- Takes the fields of the calls as arrays, and gives an answer and the transitions of each call, in order.
-- A version is given as the signed integer with the same bits.
create or replace function duewheel.run_calls(
  actions text[], queues bytea[], ids bytea[], at_us bigint[], after_us bigint[], tokens bigint[], errors bytea[],
  payloads text[], priorities smallint[], versions bigint[], on_duplicate text[], remember_ms bigint[], headers text[],
  out answers text[], out answer_transitions text[]
) language plpgsql set lock_timeout = '2ms' as $$
declare
  now_us bigint := duewheel.now_us();
  calls duewheel.call[];
  replies duewheel.reply[] := '{}';
  reply duewheel.reply;
  c duewheel.call;
  busy_ids bytea[] := '{}';
begin
  calls := array(
    select row(
      action, queue, id, at, after, token, error, payload, priority,
      case when version < 0 then version + 18446744073709551616 else version end, rule, remember,
      case when action = 'add' then nextval('duewheel.arrival') end, header_json
    )::duewheel.call
    from unnest(actions, queues, ids, at_us, after_us, tokens, errors, payloads, priorities, versions, on_duplicate, remember_ms, headers)
      as given (action, queue, id, at, after, token, error, payload, priority, version, rule, remember, header_json));
  if 'add' = any (actions) and not duewheel.is_copying(queues) then
    replies := replies || duewheel.add_new(calls, now_us);
  end if;
  if 'ack' = any (actions) then
    replies := replies || duewheel.ack_plain(calls, now_us);
  end if;
  if 'cancel' = any (actions) and not duewheel.is_copying(queues) then
    replies := replies || duewheel.cancel_plain(calls, now_us / 1000);
  end if;
  answers := array_fill(null::text, array[cardinality(calls)]);
  answer_transitions := answers;
  foreach reply in array replies loop
    answers[reply.position] := reply.answer;
  end loop;

  foreach reply.position in array array_positions(answers, null) loop
    c := calls[reply.position];
    if c.action <> 'add' then
      select * into reply.answer, reply.transitions from duewheel.run(c, false);
    elsif c.id = any (busy_ids) then
      -- Adds of one id must take effect in their order.
      reply.answer := 'busy';
    else
      begin
        select * into reply.answer, reply.transitions from duewheel.run(c, false);
      exception when lock_not_available then
        reply.answer := 'busy';
      end;
      if reply.answer = 'busy' then
        busy_ids := busy_ids || c.id;
      end if;
    end if;
    answers[reply.position] := reply.answer;
    answer_transitions[reply.position] := reply.transitions;
  end loop;
end $$;
