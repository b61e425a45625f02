//! `fnserver backup`.

use std::path::PathBuf;

use anyhow::Result;
use serde_json::json;

use super::output::{Output, size};
use crate::{settings::Settings, store};

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, which must not exist.
    file: PathBuf,
    /// The database. By default it is the server's: FN_DB_URL, or ./data/fn.db.
    #[arg(long, value_name = "URL")]
    db_url: Option<String>,
}

pub fn run(args: Args, out: Output) -> Result<()> {
    let flag = args.db_url.map(|url| format!("--db-url={url}").into());
    let settings = Settings::read(flag).unwrap_or_else(|error| error.exit());
    let bytes = store::backup(&settings.storage.db_url, &args.file)?;
    let file = args.file.to_string_lossy();
    let summary = format!("Wrote {file} ({})", size(bytes));
    out.print(&json!({"file": file, "bytes": bytes}), summary)
}
