//! The bounds that let users spawn, share and store these types. The compiler checks them.

use std::fmt::Debug;

use duewheel::rabbitmq::{Consumer, Delivery, Options, RabbitQueue};

const fn portable<T: Debug + Send + Sync + Unpin + 'static>() {}

const _: () = portable::<(RabbitQueue<u32>, Consumer<u32>, Delivery<u32>, Options)>();
