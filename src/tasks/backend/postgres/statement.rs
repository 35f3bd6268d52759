//! Calls that are one statement each.

use tokio_postgres::Row;
use tokio_postgres::types::{ToSql, Type};

use super::Client;
use super::connection::Connection;
use super::failure::{Failure, wrong_shape};
use super::session::{Reply, Request, call};
use crate::error::Error;
use crate::tasks::backend::server::Lane;

pub(super) type OwnedArgument = (Box<dyn ToSql + Send + Sync>, Type);

pub(super) struct Statement {
    sql: &'static str,
    arguments: Vec<OwnedArgument>,
}

impl Statement {
    pub fn new(sql: &'static str, arguments: Vec<OwnedArgument>) -> Self {
        Self { sql, arguments }
    }

    pub async fn rows(self, client: &Client, lane: Lane) -> Result<Vec<Row>, Error> {
        match call(client, lane, Request::Statement(self)).await? {
            Reply::Rows(rows) => Ok(rows),
            _ => Err(wrong_shape()),
        }
    }

    pub async fn row(self, client: &Client, lane: Lane) -> Result<Row, Error> {
        self.rows(client, lane).await?.pop().ok_or_else(wrong_shape)
    }

    pub async fn run(&self, connection: &Connection) -> Result<Vec<Row>, Failure> {
        let arguments = (self.arguments.iter()).map(|(value, kind)| (&**value as _, kind.clone()));
        connection.query(self.sql, &Vec::from_iter(arguments)).await
    }
}

pub(super) fn argument(value: impl ToSql + Send + Sync + 'static, kind: Type) -> OwnedArgument {
    (Box::new(value), kind)
}
