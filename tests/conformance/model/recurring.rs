//! A seeded run of schedules and rate limits, whose answers every store must give word for word.

use duewheel::tasks::{Lease, Missed, Options, Schedule};
use duewheel_support::stores::Fixture;
use duewheel_support::tasks::{Queue, task};

use super::clock::{Clock, HOUR, millis, ms};

const STEPS: u32 = 1_500;
/// Claims and a window in milliseconds.
const LIMITS: [(u32, u64); 3] = [(2, 10), (5, 40), (60, 1_000)];

pub async fn run(fixture: &Fixture, clock: &Clock) -> Vec<String> {
    let options = Options::default().lease(ms(1_000 * HOUR));
    let mut queues: Vec<Queue> = Vec::new();
    for (claims, window_ms) in LIMITS {
        let limited = options.clone().rate_limit(claims, ms(window_ms));
        queues.push(fixture.store.queue("recurring", limited).await.unwrap());
    }
    let (mut random, mut lines, mut claims) =
        (fastrand::Rng::with_seed(16), Vec::new(), Vec::new());
    // Those that are running, and so may hold up others.
    let mut runs: Vec<Lease<u32>> = Vec::new();
    let mut now = millis(fixture.now().await);
    for step in 0..STEPS {
        let handle = random.usize(..queues.len());
        let (queue, name) = (&queues[handle], random.u8(..3).to_string());
        let answer = match random.u8(..100) {
            0..25 => {
                let later = now
                    + if random.u8(..50) == 0 {
                        90_000
                    } else {
                        random.u64(1..30)
                    };
                clock
                    .advance(std::mem::replace(&mut now, later), later)
                    .await;
                continue;
            }
            25..50 => format!(
                "{:?}",
                queue
                    .add(task(&step.to_string()).priority(random.u8(..2)))
                    .await
            ),
            50..53 => {
                let missed = [Missed::RunOnce, Missed::Skip, Missed::RunAll][random.usize(..3)];
                let schedule = Schedule::every(ms(random.u64(200..20_000))).missed(missed);
                let schedule = schedule.overlap(random.u8(..4) == 0);
                format!(
                    "{:?}",
                    queue
                        .schedule(&name, schedule.version(random.u64(..2)), step)
                        .await
                )
            }
            53 => format!("{:?}", queue.unschedule(&name).await),
            54 => format!("{:?}", queue.pause_schedule(&name).await),
            55..57 => format!("{:?}", queue.resume_schedule(&name).await),
            57 => format!("{:?}", queue.run_schedule(&name).await),
            58..61 => format!("{:?}", queue.schedules().await),
            61..64 => {
                for run in runs.drain(..) {
                    run.ack().await.unwrap();
                }
                format!("{:?}", queue.counts().await)
            }
            _ => {
                let (most, window_ms) = LIMITS[handle];
                let is_allowed =
                    claims.iter().filter(|&&at| at + window_ms > now).count() < most as usize;
                let lease = queue.claim().await.unwrap();
                match lease {
                    Some(_) => assert!(is_allowed, "step {step} passed the limit"),
                    None => assert!(
                        !is_allowed || !runs.is_empty() || queue.counts().await.unwrap().due == 0,
                        "step {step} was held"
                    ),
                }
                claims.extend(lease.as_ref().map(|_| now));
                let answer = format!("{lease:?}");
                runs.extend(lease.filter(|lease| lease.id().contains('@')));
                answer
            }
        };
        lines.push(format!("{step}: {answer}"));
    }
    // Enough for the oldest entries of the log to have been dropped.
    assert!(claims.len() > 300, "only {} claims", claims.len());
    lines
}
