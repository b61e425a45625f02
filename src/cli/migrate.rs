//! `fnserver migrate`.

use std::{
    collections::BTreeSet,
    path::{self, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result};
use drivers::{Docker, DockerConfig};

use super::{output::Output, progress::Progress};
use crate::{
    catalog::SharedImages,
    model::{Id, Package},
    packages::share_archive,
    settings::Settings,
    store::{DefinitionSet, Move},
};

#[derive(clap::Args)]
pub struct Args {
    /// The SQLite database. By default it is fn.db in FN_DATA_DIR, or in ./data.
    file: Option<PathBuf>,
}

pub async fn run(args: Args, out: Output) -> Result<()> {
    let settings = Settings::read([]).unwrap_or_else(|error| error.exit());
    let file = path::absolute(args.file.unwrap_or(settings.storage.unshared_file()))?;
    let directory = file.parent().unwrap_or(&file).to_owned();
    let mut config = settings.store();
    config.path = file.clone();
    let moving = Move::begin(config).await?;

    let packages = settings.packages.config(&directory);
    for package in &moving.definitions.packages {
        if let Some(content) = package.needed_content()
            && !share_archive(&packages, &moving.to, content).await?
        {
            Progress::Stderr.warn(format_args!(
                "the package {} has no archive here",
                package.id
            ));
        }
    }
    share_images(&moving, &settings).await?;
    let moved = {
        let _step =
            Progress::Stderr.step(format_args!("Copying definitions, the queue and records"));
        moving.finish().await?
    };
    let summary = format!(
        "Moved {} to {}: apps {}, functions {}, packages {}, tokens {}, async calls {}, records {}.\n\
         Start this machine's node with FN_DATA_DIR={}, so that it keeps its volumes and certificates.",
        file.display(),
        settings.storage.database_name(),
        moved.apps,
        moved.functions,
        moved.packages,
        moved.tokens,
        moved.async_calls,
        moved.records,
        directory.display(),
    );
    out.print(&serde_json::json!(moved), summary)
}

async fn share_images(moving: &Move, settings: &Settings) -> Result<()> {
    let images = pinned_images(&moving.definitions);
    if images.is_empty() {
        return Ok(());
    }
    let config = DockerConfig {
        load_file: None,
        image_clean_max_bytes: 0,
        pulled_images_file: None,
        ..settings.docker(
            moving.installation_id().to_string(),
            Id::generate().to_string(),
        )
    };
    let shared = SharedImages::new(moving.to.clone(), Arc::new(Docker::connect(config).await?));
    for (name, id) in images {
        let _step = Progress::Stderr.step(format_args!("Sharing the image {name}"));
        if !shared.share(name, id).await.context(name.to_owned())? {
            Progress::Stderr.warn(format_args!("Docker no longer has {name} as {id}"));
        }
    }
    Ok(())
}

/// By name and id.
fn pinned_images(all: &DefinitionSet) -> BTreeSet<(&str, &str)> {
    let revisions = all.functions.iter().flat_map(|it| it.revisions.values());
    let revisions = revisions.map(|it| it.code.image().zip(it.code.image_id()));
    let environments =
        (all.environments.iter()).map(|it| Some((&*it.image, it.image_id.as_deref()?)));
    let unbuilt = all.packages.iter().filter(|it| it.awaits_build());
    let builders = (unbuilt.filter_map(Package::builder))
        .map(|it| Some((&*it.image, it.image_id.as_deref()?)));
    revisions
        .chain(environments)
        .chain(builders)
        .flatten()
        .collect()
}
