//! Runs the alerts, exactly as the manual prints them, through Prometheus's own `promtool`.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

const UP: &str = "duewheel_store_up{";
const LAG: &str = "duewheel_queue_lag_seconds{";
const DEAD: &str = r#"duewheel_backlog_tasks{state="dead","#;
const DEATHS: &str = r#"duewheel_tasks_total{outcome="dead","#;
const RETRIED: &str = r#"duewheel_tasks_total{outcome="retried","#;
const DONE: &str = r#"duewheel_tasks_total{outcome="done","#;

/// One scrape a minute. In `values`, `5x9` is ten fives, and `_x9` is nine scrapes that failed.
fn series(metric: &str, queue: &str, instance: &str, values: &str) -> Value {
    let series = format!(r#"{metric}queue="{queue}",instance="{instance}"}}"#);
    json!({ "series": series, "values": values })
}

/// A series of the queue `mail`, from its usual instance.
fn mail(metric: &str, values: &str) -> Value {
    series(metric, "mail", "a", values)
}

/// At each minute, the alert that is named must be the only one that fires, and for `mail`.
#[track_caller]
fn assert_alerts(input: &[Value], expected: &[(u32, Option<&str>)]) {
    let manual = include_str!("../../docs/metrics.md");
    let (_, rules) = manual.split_once("```yaml\n").unwrap();
    let (rules, _) = rules.split_once("```").unwrap();
    let checks = expected.iter().map(|(minute, alert)| {
        let labels = alert.map(|alert| format!(r#"{{alertname="{alert}",queue="mail"}}"#));
        let firing = labels.map(|labels| json!({ "labels": labels, "value": 1 }));
        json!({
            "expr": r#"count by (alertname, queue) (ALERTS{alertstate="firing"})"#,
            "eval_time": format!("{minute}m"),
            "exp_samples": Vec::from_iter(firing),
        })
    });
    let test = json!({
        "rule_files": ["rules.yml"],
        "tests": [{
            "interval": "1m",
            "input_series": input,
            "promql_expr_test": Vec::from_iter(checks),
        }],
    });
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("rules.yml"), rules).unwrap();
    fs::write(directory.path().join("test.yml"), test.to_string()).unwrap();
    let mut promtool = Command::new("promtool");
    let promtool = promtool.args(["test", "rules", "test.yml"]);
    let output = promtool.current_dir(&directory).output();
    let output = output.expect("promtool runs: scripts/test installs it");
    let report = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", report.escape_ascii());
}

#[test]
fn a_task_that_crashes_the_process_until_it_is_dead_fires_an_alert() {
    let died = [(29, None), (52, Some("TasksDied")), (70, None)];
    // No scrape succeeds for 20 minutes, and the counter is 1 both before and after.
    let crash_loop = |before, after| format!("{before}x30 stale _x19 {after}x30");
    for (dead, counted) in [((0, 1), (0, 1)), ((3, 4), (1, 1)), ((0, 1), (0, 0))] {
        let input = [
            mail(UP, &crash_loop(1, 1)),
            mail(DEAD, &crash_loop(dead.0, dead.1)),
            mail(DEATHS, &crash_loop(counted.0, counted.1)),
        ];
        assert_alerts(&input, &died);
    }
    // The queue had never been scraped before.
    let input = [
        series(UP, "other", "b", "1x80"),
        mail(UP, "_x50 1x30"),
        mail(DEAD, "_x50 1x30"),
        mail(DEATHS, "_x50 1x30"),
    ];
    assert_alerts(&input, &died);
}

#[test]
fn a_death_fires_an_alert_even_if_a_purge_hides_it() {
    let by_old_process = mail(DEATHS, "0x30 1x30");
    let by_new_process = series(DEATHS, "mail", "b", "_x31 1x30");
    for deaths in [by_old_process, by_new_process] {
        let input = [mail(UP, "1x60"), mail(DEAD, "9x30 1x30"), deaths];
        assert_alerts(&input, &[(30, None), (32, Some("TasksDied")), (50, None)]);
    }
}

#[test]
fn a_deploy_beside_old_dead_tasks_fires_nothing() {
    // Each instance shows cleared gauges for a moment, while it has no sample.
    let input = [
        mail(UP, "1x29 NaN stale"),
        mail(DEAD, "3x29 0 stale"),
        series(UP, "mail", "b", "_x31 NaN 1x30"),
        series(DEAD, "mail", "b", "_x31 0 3x30"),
    ];
    let quiet: Vec<_> = (20..60).map(|minute| (minute, None)).collect();
    assert_alerts(&input, &quiet);
}

#[test]
fn a_schedule_with_no_worker_fires_an_alert() {
    let input = [mail(UP, "1x30"), mail(LAG, "0x10 60+60x20")];
    assert_alerts(&input, &[(15, None), (18, Some("TasksAreLate"))]);
}

#[test]
fn the_end_of_one_queues_only_service_fires_an_alert_while_others_live() {
    // Its process dies, or only drops the handle.
    for up in [
        "1x10 stale",
        "1x10 NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN NaN",
    ] {
        let input = [mail(UP, up), series(UP, "other", "b", "1x30")];
        assert_alerts(&input, &[(12, None), (20, Some("QueueIsUnwatched"))]);
    }
}

#[test]
fn a_store_that_one_instance_cannot_reach_fires_an_alert() {
    let input = [mail(UP, "1x10 0x20"), series(UP, "mail", "b", "1x30")];
    assert_alerts(&input, &[(11, None), (20, Some("QueueStoreIsDown"))]);
}

#[test]
fn tasks_that_keep_failing_fire_an_alert_long_before_they_die() {
    let failing = |retried, done| [mail(UP, "1x60"), mail(RETRIED, retried), mail(DONE, done)];
    let expected = [(20, None), (35, Some("TasksAreFailing"))];
    assert_alerts(&failing("0x10 5+5x50", "0+1x10 10x50"), &expected);
    // Neither a brief fault nor a few failures among many successes.
    assert_alerts(&failing("0x10 5x50", "0x60"), &[(25, None), (35, None)]);
    assert_alerts(&failing("0+1x60", "0+50x60"), &[(35, None)]);
}
