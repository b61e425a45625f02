//! Small secret texts that every node needs: certificates, and the proofs that their authority asks for.

use std::collections::BTreeMap;

use super::{
    Postgres,
    connection::{Result, pair},
    heartbeat::announce,
};
use crate::store::secrets_key::{plain, stored};

impl Postgres {
    /// Those whose names begin with `prefix`, by the rest of their names.
    pub async fn files(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let mut db = self.pool.get().await?;
        let select = "SELECT key, secrets FROM files WHERE starts_with(key, $1)";
        let rows = db.all(select, &[&prefix], pair::<String, String>).await?;
        let open = |(name, text): (String, String)| {
            let text = plain(self.secrets_key.as_ref(), &name, text)?;
            Some((name.strip_prefix(prefix)?.to_owned(), text))
        };
        Ok(rows.into_iter().filter_map(open).collect())
    }

    /// `None` deletes the file.
    pub async fn put_file(&self, name: &str, text: Option<String>) -> Result<()> {
        let mut db = self.pool.begin().await?;
        announce(&mut db).await?;
        self.last_stamp(&mut db).await?;
        db.execute("DELETE FROM files WHERE key = $1", &[&name])
            .await?;
        if let Some(text) = text.map(|text| stored(self.secrets_key.as_ref(), name, text)) {
            (db.execute("INSERT INTO files VALUES ($1, $2)", &[&name, &text])).await?;
        }
        db.commit().await
    }
}
