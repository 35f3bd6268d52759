//! Calls that are one statement each.

use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::connection::Connection;
use super::driver::{CallTo, Sender};
use super::failure::{Failure, wrong_shape};
use crate::client::batcher::{Request, ServerCall};
use crate::client::mailbox::Mailbox;
use crate::error::Error;

pub(super) type OwnedArgument = (Box<dyn ToSql + Send + Sync>, Type);

pub(super) struct Statements;

pub(super) struct Statement {
    sql: &'static str,
    arguments: Vec<OwnedArgument>,
}

impl Request for Statement {
    fn load(&self) -> f32 {
        1.0
    }
}

impl Sender for Statements {
    type Request = Statement;
    type Answer = Vec<Row>;

    fn can_join(_: &Statement, _: &Statement) -> bool {
        false
    }

    async fn send(
        &self,
        connection: &Connection,
        requests: &[&Statement],
    ) -> Result<Vec<Vec<Row>>, Failure> {
        let Statement { sql, arguments } = requests[0];
        let arguments = arguments
            .iter()
            .map(|(value, kind)| (&**value as _, kind.clone()));
        Ok(vec![
            connection.query(sql, &Vec::from_iter(arguments)).await?,
        ])
    }
}

pub(super) fn argument(value: impl ToSql + Send + Sync + 'static, kind: Type) -> OwnedArgument {
    (Box::new(value), kind)
}

pub(super) async fn query(
    mailbox: &Mailbox<CallTo<Statements>>,
    sql: &'static str,
    arguments: Vec<OwnedArgument>,
) -> Result<Vec<Row>, Error> {
    let request = Statement { sql, arguments };
    mailbox
        .call(|responder| ServerCall { request, responder })
        .await
}

pub(super) async fn query_one(
    mailbox: &Mailbox<CallTo<Statements>>,
    sql: &'static str,
    arguments: Vec<OwnedArgument>,
) -> Result<Row, Error> {
    query(mailbox, sql, arguments)
        .await?
        .pop()
        .ok_or_else(wrong_shape)
}
