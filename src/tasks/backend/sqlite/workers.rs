//! The table `duewheel_workers`.

use super::sql::{Result, Sql, time};
use crate::tasks::backend::{REPORT_LIFE_MS, WorkerReport, system_now};
use crate::tasks::model::time::floor_millis;

/// The times of the reports that count.
fn recent() -> [i64; 2] {
    let now_ms = floor_millis(system_now());
    [
        now_ms.saturating_sub(REPORT_LIFE_MS),
        now_ms + REPORT_LIFE_MS,
    ]
    .map(time)
}

pub(super) fn report(sql: &mut Sql<'_>, reporter: u64, json: Option<&str>) -> Result<()> {
    const DROP: &str =
        "DELETE FROM duewheel_workers WHERE reporter = ? OR seen_ms NOT BETWEEN ? AND ?";
    const INSERT: &str = "INSERT OR FAIL INTO duewheel_workers VALUES (?, ?, ?)";
    let (reporter, [from_ms, to_ms]) = (reporter.cast_signed(), recent());
    sql.write(DROP, [reporter, from_ms, to_ms])?;
    json.map_or(Ok(()), |json| {
        sql.write(INSERT, (reporter, time(floor_millis(system_now())), json))
    })
}

pub(super) fn reports(sql: &mut Sql<'_>) -> Result<Vec<WorkerReport>> {
    const READ: &str =
        "SELECT reporter, seen_ms, report FROM duewheel_workers WHERE seen_ms BETWEEN ? AND ?";
    sql.rows(READ, recent(), |row| {
        Ok(WorkerReport {
            reporter: row.get(0).map(i64::cast_unsigned)?,
            seen_ms: row.get(1).map(i64::cast_unsigned)?,
            json: row.get(2)?,
        })
    })
}
