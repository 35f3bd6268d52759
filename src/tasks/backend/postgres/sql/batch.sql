
-- Batches of calls, on the store's own connections. The common cases of add, ack and cancel are one
-- statement each, and every other call goes through duewheel.run.
--
-- A batch waits for no lock beyond its `lock_timeout`. So a user's open transaction holds up only
-- the calls on its own ids, and two batches cannot deadlock.
--
-- Ids are looked up in `lateral` subqueries, which `offset 0` keeps apart. As an ordinary join, with
-- statistics from an empty table, the look-up would become a scan of the whole queue.
--
-- A row that is named by its `ctid` is also checked by its `xmin` or its contents. Servers from before
-- November 2025 do not check a `ctid` again after a concurrent update, and would write to the new row.

-- Adds the tasks whose ids have no row. The planner expects one call, and would join them all with
-- a loop in a loop. Its lock timeout outlasts a rival's turn at extending the table.
create or replace function duewheel.add_new(calls duewheel.call[], now_us bigint) returns duewheel.reply[]
language plpgsql set enable_nestloop = off set lock_timeout = 25 as $$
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
      (queue_key, queue, id, state, lane, at_ms, due_ms, arrival, written_by, attempts, fell_due, priority, version, payload, headers, group_name)
    select key, queue, id, 'waiting', duewheel.lane('waiting', priority, detail), due, due, arrival,
      writer, 0, false, priority, version, payload, headers, detail
    from given join queues using (queue) order by queue, id, ordinality
    on conflict (queue, id) do nothing
    returning arrival
  )
  select array_agg(row(ordinality, 'new', null)::duewheel.reply) into replies from given join inserted using (arrival);
  return replies;
exception when lock_not_available then
  return null;
end $$;

-- Acknowledges the leases that are in force, have no successor, and are still in the places that their claim gave.
-- It gives their positions. The other calls have no place.
create or replace function duewheel.ack_plain(places tid[], ids bytea[], tokens bigint[], now_us bigint) returns int[]
language plpgsql as $$
declare
  now_ms bigint := now_us / 1000;
  remembered int[];
  forgotten int[];
begin
  if exists (select from duewheel.tasks where ctid = any (places) and remember_ms > 0) then
    with acked as (
      update duewheel.tasks t set
        state = 'done', lane = 257, at_ms = now_ms + t.remember_ms, written_by = null, ended_by = 'ack',
        ended_ms = now_ms, changed_us = now_us, payload = null, headers = null, error = null, expiries = 0, keeps_turn = false,
        earlier = null, earlier_ended_ms = null, earlier_forget_ms = null, claimed_ms = null, instance = null
      from unnest(places, ids, tokens) with ordinality c (place, id, token, position)
      where t.ctid = c.place and t.id = c.id and t.token = c.token and t.state = 'leased' and t.at_ms - now_ms > 0
        and (t.successor).version is null and t.remember_ms > 0
      returning c.position
    )
    select array_agg(position) into remembered from acked;
    if cardinality(remembered) = cardinality(places) then
      return remembered;
    end if;
  end if;
  with acked as (
    delete from duewheel.tasks t using unnest(places, ids, tokens) with ordinality c (place, id, token, position)
    where t.ctid = c.place and t.id = c.id and t.token = c.token and t.state = 'leased' and t.at_ms - now_ms > 0
      and (t.successor).version is null and t.remember_ms = 0
    returning c.position
  )
  select array_agg(position) into forgotten from acked;
  return remembered || forgotten;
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
    returning waiting.ordinality, 'cancelled' as answer, t.queue_key, t.queue
  ), listed as (
    insert into duewheel.queues (queue_key, queue)
    select * from (select distinct queue_key, queue from cancelled) emptied
    where not exists (select from duewheel.queues where queue_key = emptied.queue_key offset 0)
  )
  select array_agg(row(ordinality, answer, null)::duewheel.reply) into replies
  from (select ordinality, answer from cancelled union all select ordinality, 'kept ' || other_payload from waiting where other_payload is not null) answered;
  return replies;
exception when lock_not_available then
  return null;
end $$;

-- Takes the fields of the calls as arrays, and gives an answer and the transitions of each call, in order.
-- A version is given as the signed integer with the same bits.
create or replace function duewheel.run_calls(
  actions text[], queues bytea[], ids bytea[], at_us bigint[], after_us bigint[], tokens bigint[], details bytea[],
  payloads text[], priorities smallint[], versions bigint[], on_duplicate text[], remember_ms bigint[], headers text[],
  places tid[], out answers text[], out answer_transitions text[]
) language plpgsql set lock_timeout = '2ms' as $$
declare
  now_us bigint := duewheel.now_us();
  calls duewheel.call[];
  replies duewheel.reply[] := '{}';
  reply duewheel.reply;
  c duewheel.call;
  busy_ids bytea[] := '{}';
begin
  answers := array_fill(null::text, array[cardinality(actions)]);
  answer_transitions := answers;
  if 'ack' = any (actions) then
    foreach reply.position in array coalesce(duewheel.ack_plain(places, ids, tokens, now_us), '{}') loop
      answers[reply.position] := 'yes';
    end loop;
    if array_position(answers, null) is null then
      return;
    end if;
  end if;

  calls := array(
    select row(
      action, queue, id, at, after, token, detail, payload, priority,
      case when version < 0 then version + 18446744073709551616 else version end, rule, remember,
      case when action = 'add' then nextval('duewheel.arrival') end, header_json
    )::duewheel.call
    from unnest(actions, queues, ids, at_us, after_us, tokens, details, payloads, priorities, versions, on_duplicate, remember_ms, headers)
      as given (action, queue, id, at, after, token, detail, payload, priority, version, rule, remember, header_json));
  if 'add' = any (actions) and not duewheel.is_copying(queues) then
    replies := replies || duewheel.add_new(calls, now_us);
  end if;
  if 'cancel' = any (actions) and not duewheel.is_copying(queues) then
    replies := replies || duewheel.cancel_plain(calls, now_us / 1000);
  end if;
  foreach reply in array replies loop
    answers[reply.position] := reply.answer;
  end loop;

  foreach reply.position in array array_positions(answers, null) loop
    c := calls[reply.position];
    reply := row(reply.position, 'busy', null);
    -- Adds of one id must take effect in their order.
    if c.action <> 'add' or c.id <> all (busy_ids) then
      select * into reply.answer, reply.transitions from duewheel.run(c, false);
    end if;
    if reply.answer = 'busy' then
      busy_ids := busy_ids || c.id;
    end if;
    answers[reply.position] := reply.answer;
    answer_transitions[reply.position] := reply.transitions;
  end loop;
end $$;
