//! Reading and changing functions.

use std::{collections::BTreeSet, sync::Arc};

use drivers::Feature;

use super::{
    Catalog, Change, ImageLookup, Selection,
    index::Index,
    membership::{check_package, inherit_limits, inherit_protocol},
    reconciler::Pulled,
};
use crate::{
    error::Result,
    model::{
        App, Function, FunctionInput, Id, Origin, Refusal, RevisionCode, RevisionSettings, Sandbox,
        Trigger,
    },
};

/// A valid update, all but its image's id.
struct Update {
    old: Arc<Function>,
    new: Function,
    code: RevisionCode,
    settings: RevisionSettings,
    keeps_rollback: bool,
}

impl Update {
    fn image_to_look_up(&self) -> Option<&str> {
        self.code.image().filter(|_| !self.keeps_rollback)
    }

    fn has_same_image(&self) -> bool {
        self.code.image() == self.old.latest().code.image()
    }

    /// The id that the image's name stood for at the last deploy.
    fn old_pin(&self) -> Option<&str> {
        (self.old.latest().code.image_id()).filter(|_| self.has_same_image())
    }

    /// Returns the function, and the revision with no image id that this deploys again, if any.
    fn finish(self, input: &FunctionInput, found: &ImageLookup) -> Result<(Function, Option<u32>)> {
        let keeps_code = self.keeps_rollback
            || self.has_same_image() && found.keeps_pin(input.redeploys(self.old_pin()))?;
        let (mut function, mut code, latest) = (self.new, self.code, self.old.latest());
        if keeps_code {
            function.amend(self.settings);
        } else {
            code.pin(found.id());
            function.deploy(code, self.settings);
        }
        function.route_update(latest.number, input)?;
        let was_unpinned = matches!(latest.code, RevisionCode::Image { image_id: None, .. });
        let redeployed = (was_unpinned && !keeps_code).then_some(latest.number);
        Ok((function, redeployed))
    }
}

impl Catalog {
    pub fn function(&self, id: Id) -> Result<Arc<Function>, Refusal> {
        Ok(self.index().function(id)?.function.clone())
    }

    pub fn function_exists(&self, id: Id) -> bool {
        self.index().functions.contains_key(&id)
    }

    /// An unknown app has none.
    pub fn functions(&self, app_id: Id, selection: Selection) -> Vec<Arc<Function>> {
        let index = self.index();
        let app = index.apps.get(&app_id).into_iter();
        let ids = app.flat_map(|app| selection.of(&app.function_ids));
        let entries = ids.filter_map(|id| index.functions.get(id));
        entries.map(|entry| entry.function.clone()).collect()
    }

    pub async fn create_function(&self, input: FunctionInput) -> Result<Arc<Function>> {
        let planned = self.plan_creation(&self.index(), input)?;
        let mut function = self.with_image_pinned(planned).await?;
        self.in_turn(async move |catalog| {
            check_new(&catalog.index(), &function)?;
            function.shape = catalog.app(function.app_id)?.shape.clone();
            catalog.commit_function(function, None).await
        })
        .await
    }

    /// Looks the image up again, since its tag may have moved. After a rollback, which that would
    /// undo, it does so only if the input names the image.
    pub async fn update_function(&self, id: Id, input: FunctionInput) -> Result<Arc<Function>> {
        // It goes round again only when another update has changed the image meanwhile.
        loop {
            let planned = self.plan_update(&self.index(), id, input.clone())?;
            let found = self.look_up_for(&planned, &input).await?;
            let input = input.clone();
            let updating = self.in_turn(async move |catalog| {
                let update = catalog.plan_update(&catalog.index(), id, input.clone())?;
                if update.image_to_look_up() != planned.image_to_look_up()
                    || found.is_overtaken(planned.old_pin(), update.old_pin())
                {
                    return Ok(None);
                }
                let before = update.old.latest().number;
                let (mut function, redeployed) = update.finish(&input, &found)?;
                function.sign(before, &Origin::of(&input)?);
                Ok(Some(catalog.commit_function(function, redeployed).await?))
            });
            if let Some(function) = updating.await? {
                return Ok(function);
            }
        }
    }

    /// Its revisions and triggers go with it.
    pub async fn delete_function(&self, id: Id) -> Result<()> {
        self.in_turn(async move |catalog| {
            catalog.function(id)?;
            catalog.commit(Change::FunctionDeleted(id)).await
        })
        .await
    }

    /// Records the image that the agent found for a target, unless that has been replaced.
    pub(super) async fn pin_function(&self, id: Id, pulled: Pulled) -> Result<()> {
        let revision = self.0.current.read().reconciler.revision_of(id, &pulled);
        if let Some(revision) = revision {
            let mut function = Arc::unwrap_or_clone(self.function(id)?);
            function.pin(revision, pulled.image_id);
            self.commit_function(function, None).await?;
        }
        Ok(())
    }

    /// The revisions that a trigger, a canary or a queued call names by number.
    pub(super) async fn named_revisions(&self, id: Id) -> Result<BTreeSet<u32>> {
        let mut named = self.0.store.queue().pinned_revisions(id).await?;
        named.extend(self.index().function(id)?.pinned_revisions());
        Ok(named)
    }

    /// The changes that creating or updating a function would make to `index`, and its id.
    pub(super) async fn draft_function(
        &self,
        index: &Index,
        id: Option<Id>,
        input: FunctionInput,
    ) -> Result<(Id, Vec<Change>)> {
        let (function, redeployed) = match id {
            None => {
                let planned = self.plan_creation(index, input)?;
                (self.with_image_pinned(planned).await?, None)
            }
            Some(id) => {
                let update = self.plan_update(index, id, input.clone())?;
                let found = self.look_up_for(&update, &input).await?;
                update.finish(&input, &found)?
            }
        };
        let (id, app) = (function.id, self.admit_revision(index, &function)?);
        let app = app.map(Arc::new).map(Change::App);
        let function = Change::Function {
            function: Arc::new(function),
            redeployed,
        };
        Ok((id, app.into_iter().chain([function]).collect()))
    }

    fn plan_creation(&self, index: &Index, mut input: FunctionInput) -> Result<Function, Refusal> {
        inherit_limits(index, &mut input, None);
        inherit_protocol(index, &mut input, None);
        let function = Function::create(input, self.0.max_timeout)?;
        check_new(index, &function)?;
        Ok(function)
    }

    async fn with_image_pinned(&self, mut function: Function) -> Result<Function> {
        if let Some(image) = function.latest().code.image()
            && let ImageLookup::Known(Some(id)) = self.look_up_image(image, None).await?
        {
            function.pin(function.latest().number, id);
        }
        Ok(function)
    }

    async fn look_up_for(&self, update: &Update, input: &FunctionInput) -> Result<ImageLookup> {
        let pin = update.old_pin();
        match update.image_to_look_up() {
            Some(image) => {
                self.look_up_again(image, None, pin, input.redeploys(pin))
                    .await
            }
            None => Ok(ImageLookup::Known(None)),
        }
    }

    fn plan_update(
        &self,
        index: &Index,
        id: Id,
        mut input: FunctionInput,
    ) -> Result<Update, Refusal> {
        // So that a trial refuses it too.
        Origin::of(&input)?;
        let old = index.function(id)?.function.clone();
        let latest = old.latest();
        inherit_limits(index, &mut input, latest.code.environment());
        inherit_protocol(index, &mut input, latest.code.environment());
        let names_image = input.image.as_ref().is_some_and(|image| !image.is_empty());
        let (new, code, settings) = old.updated(input, self.0.max_timeout)?;
        check_package(index, old.app_id, &code, settings.protocol)?;
        Ok(Update {
            keeps_rollback: latest.restored_from.is_some()
                && latest.code.image_id().is_some()
                && code.image().is_some()
                && !names_image,
            old,
            new,
            code,
            settings,
        })
    }

    pub(super) async fn commit_function(
        &self,
        function: Function,
        redeployed: Option<u32>,
    ) -> Result<Arc<Function>> {
        (self.commit_with_triggers(function, redeployed, Vec::new())).await
    }

    /// In one change, so that no call and no crash sees half of it.
    pub(super) async fn commit_with_triggers(
        &self,
        mut function: Function,
        redeployed: Option<u32>,
        triggers: Vec<Arc<Trigger>>,
    ) -> Result<Arc<Function>> {
        let old = self.function(function.id).ok();
        if old.is_some() {
            function.trim_history(&self.named_revisions(function.id).await?);
        }
        let function = Arc::new(function);
        let app = self.admit_revision(&self.index(), &function)?;
        let change = Change::Function {
            function: function.clone(),
            redeployed,
        };
        let app = app.map(Arc::new);
        if app.is_some() || !triggers.is_empty() {
            let store = self.0.store.definitions();
            (store.save_function_with(function.clone(), app.clone(), triggers.clone())).await?;
            let (app, triggers) = (app.map(Change::App), triggers.into_iter());
            self.apply((app.into_iter().chain([change])).chain(triggers.map(Change::Trigger)));
        } else if old.as_ref() == Some(&function) {
            self.apply([change]);
        } else {
            self.commit(change).await?;
        }
        Ok(function)
    }

    /// Checks the latest revision if it is new, and returns its app if that gains volumes.
    fn admit_revision(&self, index: &Index, function: &Function) -> Result<Option<App>, Refusal> {
        let (latest, old) = (function.latest(), index.functions.get(&function.id));
        if old.is_some_and(|old| old.function.latest().number == latest.number) {
            return Ok(None);
        }
        self.check_sandbox(latest.settings.sandbox)?;
        let node = self.0.store.shared().map(|it| it.node());
        (index.app(function.app_id)?.app).with_volumes_for(&latest.settings.volumes, node)
    }

    fn check_sandbox(&self, sandbox: Sandbox) -> Result<(), Refusal> {
        match sandbox {
            Sandbox::Docker if !self.0.agent.supports(Feature::ImageUser) => Err(Refusal::invalid(
                "sandbox docker is not possible on Kubernetes, where every function runs as user \
                 1000 with a read-only root",
            )),
            Sandbox::Docker if !self.0.allow_docker_sandbox => Err(Refusal::invalid(
                "sandbox docker is not allowed on this server. Its operator can allow it with \
                 FN_ALLOW_DOCKER_SANDBOX=true",
            )),
            Sandbox::Default | Sandbox::Docker => Ok(()),
        }
    }
}

fn check_new(index: &Index, function: &Function) -> Result<(), Refusal> {
    let app = index.app(function.app_id)?;
    if app.function_ids.contains_key(&function.name) {
        return Err(Refusal::conflict("Fn with specified name already exists"));
    }
    let latest = function.latest();
    check_package(
        index,
        function.app_id,
        &latest.code,
        latest.settings.protocol,
    )
}
