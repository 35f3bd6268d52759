//! Redis itself is killed under load.

use duewheel_support::redis_server::Redis;

use super::load::Load;
use super::support::Sleeper;

#[tokio::test(flavor = "multi_thread")]
async fn sigkill_of_redis_under_appendfsync_always_undoes_nothing_acknowledged() {
    let mut redis = Redis::start("appendonly yes\nappendfsync always");
    let mut sleeper = Sleeper::start(&redis.url(), "quiet").await;
    let mut load = Load::start(&redis.url()).await;
    for _ in 0..8 {
        redis.kill();
        redis.restart();
        load.await_progress();
    }
    load.assert_nothing_lost().await;
    sleeper.assert_woken_on_time().await;
}
