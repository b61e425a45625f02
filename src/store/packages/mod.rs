//! Environments and packages in SQLite. They are read once, at start.

use rusqlite::{Connection, Result, params};

use super::definitions::{each, from_json, to_json};
use crate::model::{Environment, Id, Package};

pub fn load(db: &Connection) -> Result<(Vec<Environment>, Vec<Package>)> {
    Ok((
        each(db, "SELECT document FROM environments", |row| {
            from_json(row, 0)
        })?,
        each(db, "SELECT document FROM packages", |row| from_json(row, 0))?,
    ))
}

/// Inserts the environment, or replaces the one with its name.
pub fn save_environment(db: &Connection, environment: &Environment) -> Result<()> {
    db.execute(
        "INSERT INTO environments (name, document) VALUES (?1, ?2)
         ON CONFLICT (name) DO UPDATE SET document = ?2",
        params![environment.name, to_json(environment)?],
    )?;
    Ok(())
}

/// Inserts the package, or replaces the one with its id.
pub fn save_package(db: &Connection, package: &Package) -> Result<()> {
    db.execute(
        "INSERT INTO packages (id, environment, document) VALUES (?1, ?2, ?3)
         ON CONFLICT (id) DO UPDATE SET document = ?3",
        params![
            package.id.to_string(),
            package.environment,
            to_json(package)?
        ],
    )?;
    Ok(())
}

/// Its packages go with it.
pub fn delete_environment(db: &Connection, name: &str) -> Result<()> {
    db.execute("DELETE FROM environments WHERE name = ?1", [name])?;
    Ok(())
}

pub fn delete_package(db: &Connection, id: Id) -> Result<()> {
    db.execute("DELETE FROM packages WHERE id = ?1", [id.to_string()])?;
    Ok(())
}
