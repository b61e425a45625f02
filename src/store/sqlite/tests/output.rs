//! Output outside calls.

use std::collections::HashMap;

use serde_json::json;

use super::*;
use crate::{
    model::{Function, OutputPiece},
    store::{Definitions, Outputs, Store, output::Bounds, sqlite::output},
};

async fn add_function(store: &dyn Definitions, name: &str) -> Id {
    let fields = json!({"app_id": app(), "name": name, "image": "i"});
    let function = Arc::new(Function::create(input(fields), Duration::MAX).unwrap());
    store.save_function(function.clone()).await.unwrap();
    function.id
}

fn piece(time: Time, text: impl Into<String>) -> OutputPiece {
    OutputPiece {
        time,
        revision: 1,
        text: text.into(),
    }
}

/// The first letter of each piece, where `[` stands for a remark, and the next cursor.
async fn initials(store: &Sqlite, fn_id: Id, after: Option<u64>, limit: usize) -> (String, u64) {
    let (pieces, cursor) = store.pieces(fn_id, after, limit).await.unwrap();
    let initial = |piece: &OutputPiece| piece.text.trim().chars().next();
    (pieces.iter().filter_map(initial).collect(), cursor)
}

#[tokio::test]
async fn the_oldest_goes_first_and_a_follower_is_told() {
    let (_directory, store) = open();
    let quiet = add_function(&*store, "quiet").await;
    let loud = add_function(&*store, "loud").await;
    let write = async |fn_id: Id, letters: &str| {
        // Each takes a little over 1,000 bytes.
        let pieces = letters.chars().map(|c| c.to_string().repeat(1000));
        let pieces = pieces.map(|text| piece(Time::now(), text)).collect();
        let bounds = Bounds {
            each_function: 3500,
            all: 4600,
        };
        let append = move |db: &mut Transaction| {
            output::append(db, &HashMap::from([(fn_id, pieces)]), bounds).map_err(StoreError::from)
        };
        store.write(Durability::Buffered, 0, append).await.unwrap();
    };
    let (_, at_first) = initials(&store, loud, None, 9).await;
    write(quiet, "q").await;
    write(loud, "abcdefgh").await;
    write(Id::generate(), "x").await;
    assert_eq!(initials(&store, quiet, Some(0), 9).await.0, "q");
    assert_eq!(initials(&store, loud, None, 2).await.0, "gh");
    let (first, cursor) = initials(&store, loud, Some(at_first), 2).await;
    let (rest, cursor) = initials(&store, loud, Some(cursor), 2).await;
    assert_eq!([first, rest], ["[fg", "h"]);
    let idle = initials(&store, loud, Some(cursor), 2).await;
    assert_eq!(idle, (String::new(), cursor));

    write(quiet, "rs").await;
    assert_eq!(initials(&store, quiet, None, 9).await.0, "rs");
    assert_eq!(initials(&store, loud, None, 9).await.0, "gh");

    store.delete_function(loud).await.unwrap();
    assert_eq!(count(&store, "output").await, 2);
    store.delete_app(app()).await.unwrap();
    for table in ["output", "output_totals"] {
        assert_eq!(count(&store, table).await, 0);
    }
}

#[tokio::test]
async fn output_expires_with_the_records() {
    let directory = tempfile::tempdir().unwrap();
    let store = open_with(StoreConfig {
        retention: Duration::from_millis(500),
        ..config(directory.path())
    });
    let fn_id = add_function(&*store, "f").await;
    let mut pieces = vec![piece(Time::now(), "old"); 600];
    pieces.push(piece(Time::now().after(Duration::from_secs(3600)), "new"));
    store.append([(fn_id, pieces)].into()).await.unwrap();
    eventually("one is left", async || count(&store, "output").await == 1).await;
    assert_eq!(initials(&store, fn_id, Some(0), 9).await.0, "[n");
}

#[tokio::test]
async fn a_character_may_come_in_two_writes_and_closing_stores_the_rest() {
    let (directory, sqlite) = open();
    let fn_id = add_function(&*sqlite, "f").await;
    sqlite.close().await;
    let store = Store::open(config(directory.path())).await.unwrap();
    let writer = store.output_writer(fn_id, 7);
    writer.write(b"caf\xc3");
    writer.write(b"\xa9 \xff\0\n");
    store.close().await;

    let store = Store::open(config(directory.path())).await.unwrap();
    let (pieces, _) = store.outputs().pieces(fn_id, None, 9).await.unwrap();
    let read: Vec<_> = pieces.iter().map(|it| (it.revision, &*it.text)).collect();
    assert_eq!(read, [(7, "café \u{fffd}\0\n")]);
}
