//! Which volumes an app has, and who uses them. A deploy adds them, and only a request to delete
//! one takes it away.

use std::sync::Arc;

use super::{Catalog, Change, index::Index};
use crate::{
    error::Result,
    model::{App, Id, Refusal, Time},
};

pub struct VolumeUse {
    pub name: String,
    pub created_at: Time,
    /// The functions whose latest revision, or one that a trigger names, mounts it.
    pub used_by: Vec<String>,
}

impl Catalog {
    /// In order of name.
    pub fn volumes(&self, app_id: Id) -> Result<Vec<VolumeUse>, Refusal> {
        let index = self.index();
        let volumes = index.app(app_id)?.app.volumes.iter();
        let described = volumes.map(|(name, volume)| VolumeUse {
            name: name.clone(),
            created_at: volume.created_at,
            used_by: users(&index, app_id, name),
        });
        Ok(described.collect())
    }

    /// The node that has the app's volumes, and so runs its functions, unless that is this one.
    pub fn other_node(&self, app_id: Id) -> Option<Id> {
        let current = self.0.current.read();
        (current.reconciler).other_node(&current.index.app(app_id).ok()?.app)
    }

    /// Deletes a volume that nothing uses, once `removal` has removed its files. Meanwhile no
    /// revision can begin to use it, and if anything fails it stays listed. The caller must await
    /// this to its end.
    pub async fn delete_volume(
        &self,
        app_id: Id,
        name: &str,
        removal: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        let (name, same_name, marked) = (name.to_owned(), name.to_owned(), name);
        self.in_turn(async move |catalog| {
            catalog.app(app_id)?.volume(&name)?;
            let users = users(&catalog.index(), app_id, &name);
            if !users.is_empty() {
                return Err(in_use(&name, &users).into());
            }
            Ok(catalog.mark_removal(app_id, &name, true)?)
        })
        .await?;
        let removed = removal.await;
        let deleting = self.in_turn(async move |catalog| {
            removed?;
            // Another node does not see the mark.
            let users = users(&catalog.index(), app_id, &same_name);
            if !users.is_empty() {
                return Err(in_use(&same_name, &users).into());
            }
            let mut app = App::clone(&*catalog.app(app_id)?);
            app.volumes.remove(&same_name);
            catalog.commit(Change::App(Arc::new(app))).await
        });
        let deleted = deleting.await;
        if deleted.is_err() {
            // Among this node's writers alone, since the shared database may be what failed.
            let _turn = self.0.turn.lock().await;
            self.mark_removal(app_id, marked, false)?;
        }
        deleted
    }

    /// The mark is not stored, so after a crash the volume is listed and can be deleted again.
    fn mark_removal(&self, app_id: Id, name: &str, is_under_way: bool) -> Result<(), Refusal> {
        let mut app = App::clone(&*self.app(app_id)?);
        let volume = app.volumes.get_mut(name).ok_or(Refusal::NO_VOLUME)?;
        volume.is_being_removed = is_under_way;
        self.apply([Change::App(Arc::new(app))]);
        Ok(())
    }
}

fn users(index: &Index, app_id: Id, volume: &str) -> Vec<String> {
    let mounts_it = |id: &Id| {
        index.functions.get(id).is_some_and(|entry| {
            let function = &entry.function;
            let pinned = entry.pinned_revisions().into_iter();
            let pinned = pinned.filter_map(|number| function.revisions.get(&number));
            let mut in_use = pinned.chain([function.latest()]);
            in_use.any(|revision| revision.settings.mounts(volume))
        })
    };
    let app = index.apps.get(&app_id).into_iter();
    let functions = app.flat_map(|app| &app.function_ids);
    let using = functions.filter(|(_, id)| mounts_it(id));
    using.map(|(name, _)| name.clone()).collect()
}

fn in_use(volume: &str, users: &[String]) -> Refusal {
    Refusal::conflict(format!(
        "The volume {volume:?} is used by {}. First take it out of each function's volumes, and \
         move any trigger off a revision that has it, or delete the function",
        users.join(", ")
    ))
}
