//! Refuses a broker that is too old. One before 3.10 accepts our queues' arguments, ignores them,
//! and can then lose messages.
//!
//! The version is in the broker's first frame, `connection.start`. lapin does not expose that, so
//! this module reads it on a short connection of its own.

use futures_util::{AsyncReadExt, AsyncWriteExt};
use lapin::protocol::{AMQPClass, connection, parse_class};
use lapin::tcp::AMQPUriTcpExt;

use super::broker::Broker;
use crate::error::{Error, Kind};

const OLDEST_VERSION: [u32; 2] = [3, 10];
const PROTOCOL_HEADER: &[u8] = b"AMQP\x00\x00\x09\x01";

pub(super) async fn check_version(broker: &Broker) -> Result<(), Error> {
    let frame = broker.connect(read_first_frame(broker)).await?;
    let Some(version) = version_in(&frame) else {
        let message = format!("{broker} does not answer as a RabbitMQ broker does");
        return Err(Kind::Incompatible.error(message));
    };
    let numbers = version
        .split('.')
        .map_while(|number| number.parse::<u32>().ok());
    if numbers.lt(OLDEST_VERSION) {
        let message = format!("{broker} is version {version}, and duewheel needs 3.10");
        return Err(Kind::Incompatible.error(message));
    }
    Ok(())
}

async fn read_first_frame(broker: &Broker) -> lapin::Result<Vec<u8>> {
    let (runtime, tls) = (lapin::runtime::default_runtime()?, broker.tls());
    let connecting = (broker.uri).connect_with_config_async(tls.as_ref(), &runtime);
    let mut stream = connecting.await?;
    stream.write_all(PROTOCOL_HEADER).await?;
    stream.flush().await?;
    let mut head = [0; 7];
    stream.read_exact(&mut head).await?;
    // The frame header must say: type 1 (a method), channel 0, and a size under 64 KiB.
    let [1, 0, 0, 0, 0, high, low] = head else {
        return Ok(Vec::new());
    };
    let mut frame = vec![0; u16::from_be_bytes([high, low]).into()];
    stream.read_exact(&mut frame).await?;
    Ok(frame)
}

fn version_in(frame: &[u8]) -> Option<String> {
    let AMQPClass::Connection(connection::AMQPMethod::Start(start)) = parse_class(frame).ok()?.1
    else {
        return None;
    };
    let version = start.server_properties.inner().get("version")?;
    Some(version.as_long_string()?.to_string())
}
