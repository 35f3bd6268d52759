
-- Each instance's report of its workers. A report counts for `life_ms`.

-- With a null report, it only drops the last one.
create or replace function duewheel.report_workers(reporter_ bigint, life_ms bigint, report_ text) returns void language plpgsql as $$
declare
  now_ms bigint := duewheel.now_us() / 1000;
begin
  delete from duewheel.workers where reporter = any (array(
    select reporter from duewheel.workers
    where reporter = reporter_ and report_ is null or abs(seen_ms - now_ms) > life_ms order by reporter for update skip locked));
  insert into duewheel.workers select reporter_, now_ms, report_ where report_ is not null
  on conflict (reporter) do update set seen_ms = excluded.seen_ms, report = excluded.report;
end $$;

create or replace function duewheel.worker_reports(life_ms bigint) returns setof duewheel.workers language plpgsql as $$
declare
  now_ms bigint := duewheel.now_us() / 1000;
begin
  return query select * from duewheel.workers where abs(seen_ms - now_ms) <= life_ms order by reporter;
end $$;
