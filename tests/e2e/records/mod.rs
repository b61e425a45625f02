//! Call records and the database that keeps them.

mod durability;
mod files;
mod reading;
