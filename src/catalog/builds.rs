//! Takes each source package from pending to ready or failed.

use std::{sync::Arc, time::Duration};

use super::{
    Catalog,
    library::{Shelved, image_spec},
};
use crate::{
    model::{Build, BuildState, Builder, Id, Package},
    packages::{self, Attempt, Files},
};

/// The pause before another attempt at a build that could not run, or at storing its outcome.
const RETRY_PAUSE: Duration = Duration::from_secs(2);

struct Outcome {
    output: Result<Arc<Files>, String>,
    log: String,
}

impl Catalog {
    pub(super) async fn build(self, id: Id) {
        let building = async {
            match self.outcome_of_twin(id).await {
                Some(outcome) => Some(outcome),
                None => self.run_build(id).await,
            }
        };
        let outcome = tokio::select! {
            outcome = building => outcome,
            () = self.deletion_of(id) => None,
        };
        if let Some(outcome) = outcome {
            self.conclude_build(id, outcome).await;
        }
    }

    async fn deletion_of(&self, id: Id) {
        let watch = (self.0.state.read().library.package(id)).map(|it| it.shelved.subscribe());
        if let Ok(mut shelved) = watch {
            while shelved.changed().await.is_ok() {}
        }
    }

    pub(super) async fn pin_builder(&self, builder: &mut Builder) {
        if builder.image_id.is_none() {
            builder.image_id = self.image_to_pin(&builder.image, builder.pull_policy).await;
        }
    }

    /// Waits for an earlier build of the same source by the same builder, in another environment.
    async fn outcome_of_twin(&self, id: Id) -> Option<Outcome> {
        let twin = {
            let library = &self.0.state.read().library;
            let wanted = library.package(id).ok()?.package();
            let mut earlier = library.packages.range(..id).map(|(_, entry)| entry);
            let twin = earlier.find(|entry| entry.can_stand_for(&wanted))?;
            twin.shelved.subscribe()
        };
        let Shelved { package, files } = Shelved::settled(twin).await?;
        Some(Outcome {
            output: Ok(files.ok()?),
            log: package.build.as_ref()?.log.clone()?,
        })
    }

    /// `None` if the package is deleted or the server stops first.
    async fn run_build(&self, id: Id) -> Option<Outcome> {
        let _turn = self.0.builds.acquire().await.ok()?;
        loop {
            let (builder, source) = self.show_build(id, BuildState::Building)?;
            let image = image_spec(&builder.image, &builder.image_id, builder.pull_policy);
            let (agent, shelf, name) = (&self.0.agent, &self.0.shelf, format!("build/{id}"));
            match packages::build(agent, shelf, name, (image, builder.command), source).await {
                Attempt::Ended { output, log } => return Some(Outcome { output, log }),
                Attempt::Interrupted => return None,
                Attempt::Postponed => self.show_build(id, BuildState::Pending)?,
            };
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }

    /// Changes an unfinished build's state in memory alone, and returns what it needs.
    fn show_build(&self, id: Id, state: BuildState) -> Option<(Builder, Arc<Files>)> {
        let library = &mut self.0.state.write().library;
        let Shelved { package, files } = library.package(id).ok()?.shelved.borrow().clone();
        let mut package = Package::clone(&package);
        let build = package.build.as_mut()?;
        build.state = state;
        let builder = build.builder.clone();
        library.put_package(Arc::new(package), &self.0.shelf);
        Some((builder, files.ok()?))
    }

    async fn conclude_build(&self, id: Id, Outcome { output, log }: Outcome) {
        let state = match &output {
            Ok(files) => {
                tracing::info!(package = %id, "built a package");
                BuildState::Built(files.content().clone())
            }
            Err(cause) => {
                tracing::warn!(package = %id, cause, "a build failed");
                BuildState::Failed(cause.clone())
            }
        };
        while let Ok(package) = self.package(id)
            && let Some(Build { mut builder, .. }) = package.build.clone()
        {
            // The build may have pulled the image.
            self.pin_builder(&mut builder).await;
            let (state, log) = (state.clone(), Some(log.clone()));
            let commit = self.change(async move |catalog| {
                let mut package = Arc::unwrap_or_clone(catalog.package(id)?);
                package.build = Some(Build {
                    builder,
                    state,
                    log,
                });
                catalog.commit_package(package).await
            });
            match commit.await {
                Ok(_) => return,
                Err(error) => {
                    tracing::warn!(package = %id, %error, "cannot store a build's outcome")
                }
            }
            tokio::time::sleep(RETRY_PAUSE).await;
        }
    }
}
