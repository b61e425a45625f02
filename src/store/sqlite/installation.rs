//! The id by which a server knows its own containers and volumes on a shared Docker daemon.

use rusqlite::{Connection, OptionalExtension, Result};

use super::{OpenError, directory::Directory, sql::HAS_ID};
use crate::model::Id;

/// The stored id, or a new one if the database came from another directory: a copy must not
/// remove the containers of its original, or share its volumes.
///
/// Volumes make that matter more. A directory that was moved keeps its id, or its apps would lose
/// their files. A backup gets a new one wherever it is restored, so that it replaces no volume. A
/// copy could be meant as either, and is refused.
pub fn id(
    db: &Connection,
    directory: &Directory,
    is_from_backup: bool,
    is_node: bool,
) -> Result<Result<Id, OpenError>> {
    let select = format!("SELECT id, CAST(directory AS BLOB) FROM installation WHERE {HAS_ID}");
    let stored = db.query_row(&select, [], |row| {
        let identity = String::from_utf8_lossy(&row.get::<_, Vec<u8>>(1)?).into_owned();
        Ok((row.get(0)?, identity))
    });
    // Only the shared database knows whether a node has any.
    let has_volumes = is_node || has_volumes(db)?;
    let id = match stored.optional()? {
        _ if is_from_backup && has_volumes => Id::generate(),
        Some((id, identity)) if identity == directory.identity() => return Ok(Ok(id)),
        Some((id, identity)) if has_volumes => match directory.original(&identity) {
            Some(original) => return Ok(Err(OpenError::CopyWithVolumes(original))),
            None => id,
        },
        _ => Id::generate(),
    };
    db.execute("DELETE FROM installation", [])?;
    let insert = "INSERT INTO installation VALUES (?, ?)";
    db.execute(insert, (id, directory.identity()))?;
    Ok(Ok(id))
}

/// A row that cannot be read is left for the catalog to name.
fn has_volumes(db: &Connection) -> Result<bool> {
    db.prepare(
        "SELECT 1 FROM apps WHERE iif(json_valid(document), document -> 'volumes', NULL) NOTNULL",
    )?
    .exists([])
}
