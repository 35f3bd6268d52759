//! The end of a seed: every task that is left must run, so a group that stays blocked fails it.

use duewheel::tasks::State;

use super::super::clock::HOUR;
use super::super::reference::LeaseCall;
use super::Run;

/// Far more than the tasks that can be left, and than the days until the last is due.
const MOST_ROUNDS: u32 = 100;

impl Run<'_> {
    pub async fn drain(&mut self) {
        self.note("drain".to_owned());
        if self.reference.is_paused {
            self.change_whole_queue().await;
        }
        for _ in 0..MOST_ROUNDS {
            self.follow_real_clock();
            if self.claim().await {
                self.make_call(0, LeaseCall::Ack).await;
                continue;
            }
            let queue = self.handles[0].clone();
            let first = |state| self.reference.list(state).pop().map(|(id, _)| id);
            match [State::Leased, State::Waiting, State::Due].map(first) {
                [None, None, None] => return self.compare_counts_and_lists().await,
                // Time is the better way, since a call on a group's task could free it by chance.
                _ if self.clock.is_exact() => self.advance_to(self.reference.now + 30 * HOUR).await,
                [Some(id), ..] => self.remove(&queue, &id).await,
                [_, Some(id), _] => self.reschedule(&queue, &id, 0).await,
                [.., Some(id)] => panic!("{id} is blocked by nothing"),
            }
        }
        panic!("the queue did not drain");
    }
}
