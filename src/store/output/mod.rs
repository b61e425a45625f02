//! What functions write outside calls: at start-up, between calls, and while they stop.

mod buffer;

use std::{collections::HashMap, sync::Arc, time::Duration};

use async_trait::async_trait;
use encoding_rs::{Decoder, UTF_8};
use parking_lot::Mutex;

use self::buffer::Buffer;
use super::StoreError;
use crate::model::{Id, OutputPiece, Time};

/// How long output gathers before it is stored.
const GATHERING: Duration = Duration::from_millis(250);

/// About what a row takes besides its text, so that the bounds also hold for tiny pieces.
pub(super) const ROW_BYTES: usize = 128;

/// In bytes.
#[derive(Clone, Copy)]
pub struct Bounds {
    pub each_function: i64,
    pub all: i64,
}

pub(super) const BOUNDS: Bounds = Bounds {
    each_function: 1 << 20,
    all: 256 << 20,
};

/// What a follower is told of a gap.
pub(super) const REMOVED: &str = "older output has been removed";

#[async_trait]
pub trait Outputs: Send + Sync {
    /// Adds pieces to each function's output, and removes the oldest that are then over a bound.
    /// Those of a function that has been deleted are left out.
    async fn append(&self, pieces: HashMap<Id, Vec<OutputPiece>>) -> Result<(), StoreError>;

    /// Up to `limit` pieces, oldest first: the first ones `after` a cursor, or else the newest. With
    /// them comes the cursor to go on from. Cursor 0 is before all output.
    async fn pieces(
        &self,
        fn_id: Id,
        after: Option<u64>,
        limit: usize,
    ) -> Result<(Vec<OutputPiece>, u64), StoreError>;
}

/// Gathers all functions' output, and stores it a batch at a time.
pub(super) struct Collector {
    outputs: Arc<dyn Outputs>,
    waiting: Mutex<Waiting>,
    /// Held while a batch is stored, so that batches keep their order.
    storing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct Waiting {
    buffer: Buffer,
    /// Whether a task is going to store the buffer.
    is_due: bool,
}

impl Collector {
    pub fn new(outputs: Arc<dyn Outputs>) -> Arc<Self> {
        Arc::new(Self {
            outputs,
            waiting: Mutex::default(),
            storing: tokio::sync::Mutex::default(),
        })
    }

    fn add(self: &Arc<Self>, fn_id: Id, piece: OutputPiece) {
        let mut waiting = self.waiting.lock();
        waiting.buffer.add(fn_id, piece);
        if !std::mem::replace(&mut waiting.is_due, true) {
            tokio::spawn(self.clone().store_until_empty());
        }
    }

    async fn store_until_empty(self: Arc<Self>) {
        loop {
            tokio::time::sleep(GATHERING).await;
            if self.flush().await == Err(StoreError::Closed) {
                return;
            }
            let mut waiting = self.waiting.lock();
            if waiting.buffer.is_empty() {
                waiting.is_due = false;
                return;
            }
        }
    }

    /// Stores what has gathered. If that fails, it goes on waiting, within the buffer's bounds.
    pub async fn flush(&self) -> Result<(), StoreError> {
        let _turn = self.storing.lock().await;
        let batch = std::mem::take(&mut self.waiting.lock().buffer);
        if batch.is_empty() {
            return Ok(());
        }
        let stored = self.outputs.append(batch.pieces()).await;
        if stored.is_err() {
            self.waiting.lock().buffer.put_before(batch);
        }
        stored
    }
}

/// Takes the output of one revision.
pub struct OutputWriter {
    collector: Arc<Collector>,
    fn_id: Id,
    revision: u32,
    /// Holds the start of a character until its end is read.
    decoder: Mutex<Decoder>,
}

impl OutputWriter {
    pub(super) fn new(collector: Arc<Collector>, fn_id: Id, revision: u32) -> Self {
        Self {
            collector,
            fn_id,
            revision,
            decoder: Mutex::new(UTF_8.new_decoder_without_bom_handling()),
        }
    }

    /// Never waits for the store. Must be called within a Tokio runtime.
    pub fn write(&self, bytes: &[u8]) {
        let mut decoder = self.decoder.lock();
        let room = decoder.max_utf8_buffer_length(bytes.len());
        let mut text = String::with_capacity(room.unwrap_or_default());
        // With that much room it takes all the bytes.
        let _ = decoder.decode_to_string(bytes, &mut text, false);
        text.shrink_to_fit();
        if !text.is_empty() {
            let piece = OutputPiece {
                time: Time::now(),
                revision: self.revision,
                text,
            };
            self.collector.add(self.fn_id, piece);
        }
    }
}
