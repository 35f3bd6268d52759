use deadpool_postgres::Transaction;
use duewheel::postgres::Executor;

pub fn executor<'a>(transaction: &'a mut Transaction<'_>) -> &'a mut impl Executor {
    &mut **transaction
}
