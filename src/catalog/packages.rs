//! Reading and changing packages' definitions. Their bytes and builds are in `crate::packages`.

use std::{collections::HashSet, ops::Bound, sync::Arc};

use super::{Catalog, Change};
use crate::{
    error::Result,
    model::{Build, Id, Package, Refusal, RevisionCode},
};

impl Catalog {
    pub fn package(&self, id: Id) -> Result<Arc<Package>, Refusal> {
        self.index().package(id).cloned()
    }

    /// Newest first.
    pub fn packages(
        &self,
        wanted: impl Fn(&Package) -> bool,
        before: Option<Id>,
        limit: usize,
    ) -> Vec<Arc<Package>> {
        let end = before.map_or(Bound::Unbounded, Bound::Excluded);
        let index = self.index();
        let newest = index.packages.range((Bound::Unbounded, end)).rev();
        let packages = newest.map(|(_, package)| package).filter(|it| wanted(it));
        packages.take(limit).cloned().collect()
    }

    /// Those that any revision or other package refers to.
    pub fn used_packages(&self) -> HashSet<Id> {
        let index = self.index();
        let all = index.all_code();
        let dependencies = index.packages.values().filter_map(|it| it.dependencies);
        (all.filter_map(|(_, code)| code.package())
            .chain(dependencies))
        .collect()
    }

    /// Checks what a new package of this environment refers to.
    pub fn admit_package(
        &self,
        environment: &str,
        dependencies: Option<Id>,
    ) -> Result<(), Refusal> {
        self.environment_named(environment)?;
        match dependencies.map(|id| self.package(id)).transpose() {
            Err(refusal) => Err(refusal.about("dependencies")),
            Ok(Some(lower)) if lower.environment != environment || lower.dependencies.is_some() => {
                Err(Refusal::invalid(
                    "Invalid dependencies: they must be a package of the same environment, with \
                     none of its own",
                ))
            }
            Ok(_) => Ok(()),
        }
    }

    pub async fn create_package(&self, package: Arc<Package>) -> Result<()> {
        self.in_turn(async move |catalog| {
            catalog.admit_package(&package.environment, package.dependencies)?;
            catalog.commit(Change::Package(package)).await
        })
        .await
    }

    /// Does nothing if the package has been deleted, or another node has built it.
    pub async fn record_build(&self, id: Id, build: Build) -> Result<()> {
        self.in_turn(async move |catalog| {
            let Some(mut package) = catalog.package(id).ok().filter(|it| it.awaits_build()) else {
                return Ok(());
            };
            Arc::make_mut(&mut package).build = Some(build);
            catalog.commit(Change::Package(package)).await
        })
        .await
    }

    /// Older revisions that use it stay in their history, but can no longer run.
    pub async fn delete_package(&self, id: Id) -> Result<()> {
        self.in_turn(async move |catalog| {
            catalog.package(id)?;
            if let Some(user) = catalog
                .packages(|it| it.dependencies == Some(id), None, 1)
                .pop()
            {
                let message = format!("Package holds the dependencies of package {}", user.id);
                return Err(Refusal::conflict(message).into());
            }
            let uses = |code: &RevisionCode| code.package() == Some(id);
            catalog.require_unused("Package", uses).await?;
            catalog.commit(Change::PackagesDeleted(vec![id])).await
        })
        .await
    }

    /// Deletes those of `ids` that no revision refers to, and counts them.
    pub async fn delete_unused_packages(&self, mut ids: Vec<Id>) -> Result<usize> {
        self.in_turn(async move |catalog| {
            let used = catalog.used_packages();
            ids.retain(|id| !used.contains(id));
            let count = ids.len();
            catalog.commit(Change::PackagesDeleted(ids)).await?;
            Ok(count)
        })
        .await
    }

    /// Refuses if a revision that `uses` the thing is a function's latest, or is named by a trigger
    /// or a queued call.
    pub(super) async fn require_unused(
        &self,
        thing: &str,
        uses: impl Fn(&RevisionCode) -> bool,
    ) -> Result<()> {
        let users = self.index().functions_that(&uses);
        for id in users {
            let function = self.function(id)?;
            let mut live = self.named_revisions(id).await?;
            live.insert(function.latest().number);
            let mut live = live.iter().filter_map(|n| function.revisions.get(n));
            if let Some(revision) = live.find(|revision| uses(&revision.code)) {
                let app = self.app(function.app_id)?;
                let message = format!(
                    "{thing} is in use by revision {} of function {}/{}",
                    revision.number, app.name, function.name
                );
                return Err(Refusal::conflict(message).into());
            }
        }
        Ok(())
    }
}
