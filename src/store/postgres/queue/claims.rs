//! Who runs each async call. A claim names the node's run, and lasts as long as that does.

use std::{collections::HashMap, time::Duration};

use super::row::{self, COLUMNS};
use crate::{
    model::{AsyncCall, AsyncState, CallStatus, Id, Time},
    store::{
        Claim, Claimed, Settlement,
        postgres::{
            Postgres,
            connection::{Connection, Result, Values, first, pair, signed},
            journal::{self, Record},
        },
    },
};

/// The wait for due calls that another node has locked, and will most likely take.
const CONTENDED: Duration = Duration::from_millis(100);
pub const NO_PAYLOAD: &str = "the call has no row in the table fnserver.async_payloads";

impl Postgres {
    pub(super) async fn turn(&self, ended: Vec<Settlement>, claim: Claim) -> Result<Claimed> {
        let mut db = self.pool.begin().await?;
        self.settle(&mut db, &ended).await?;
        self.undo_claims_in_doubt(&mut db, claim.fn_id).await?;

        // A node that is behind on definitions might run old code, or miss the call's revision.
        let seen = self.known.lock().last_stamp;
        let due = format!(
            "SELECT {COLUMNS}, headers, body FROM (
                 SELECT * FROM async_calls
                 WHERE fn_id = $1 AND state = 0 AND at <= $2 AND $3 IN (SELECT id FROM runs)
                 AND $5 = (SELECT definitions FROM installation)
                 ORDER BY at, id LIMIT $4 FOR UPDATE SKIP LOCKED
             ) AS due LEFT JOIN async_payloads USING (id) ORDER BY at, id"
        );
        let (now, mut claimed) = (Time::now(), Claimed::default());
        let values: Values = &[&claim.fn_id, &now.0, &self.run, &signed(claim.limit), &seen];
        for (mut call, request) in db.all(&due, values, row::with_payload).await? {
            match (call.state, request) {
                (AsyncState::Queued, Some(request)) => {
                    call.begin(claim.latest_revision);
                    claimed.calls.push((call, request));
                }
                _ => {
                    call.give_up(call.error.clone().unwrap_or(NO_PAYLOAD.into()), now);
                    claimed.unreadable.push(call);
                }
            }
        }
        let begun = Vec::from_iter(claimed.calls.iter().map(|it| &it.0));
        let changed = Vec::from_iter(begun.iter().copied().chain(&claimed.unreadable));
        row::update(&mut db, self.run, &changed).await?;
        let next = "SELECT min(at) FROM async_calls WHERE fn_id = $1 AND state = 0";
        let next_due = (db.one(next, &[&claim.fn_id], first::<Option<i64>>).await?).map(Time);
        let is_contended = changed.len() < claim.limit && next_due.is_some_and(|it| it <= now);

        let ids = begun.iter().map(|call| call.id);
        (self.claims_in_doubt.lock().entry(claim.fn_id).or_default()).extend(ids);
        db.commit().await?;
        self.claims_in_doubt.lock().remove(&claim.fn_id);
        claimed.next_due = is_contended.then(|| now.after(CONTENDED)).or(next_due);
        Ok(claimed)
    }

    /// Leaves alone a call that was taken over while this node was silent.
    async fn settle(&self, db: &mut Connection, ended: &[Settlement]) -> Result<()> {
        if ended.is_empty() {
            return Ok(());
        }
        let held = "SELECT id, interruptions FROM async_calls
                    WHERE id = ANY($1) AND state = 1 AND run = $2 FOR UPDATE";
        let ids = Vec::from_iter(ended.iter().map(|it| it.call.id));
        let held = db.all(held, &[&ids, &self.run], pair).await?;
        let held: HashMap<Id, i64> = held.into_iter().collect();
        // Each takeover counts as an interruption, so this tells a later claim by the same run.
        let is_own =
            |it: &&Settlement| held.get(&it.call.id) == Some(&it.call.interruptions.into());
        let own = Vec::from_iter(ended.iter().filter(is_own));
        let calls = Vec::from_iter(own.iter().map(|it| &it.call));
        row::update(db, self.run, &calls).await?;
        let replies = own
            .iter()
            .filter_map(|it| Some((it.call.id, it.result.as_ref()?)));
        row::replace_payloads(db, &Vec::from_iter(replies)).await
    }

    /// They never began, and would stay marked as running for as long as this process lives.
    async fn undo_claims_in_doubt(&self, db: &mut Connection, fn_id: Id) -> Result<()> {
        let Some(ids) = self.claims_in_doubt.lock().get(&fn_id).cloned() else {
            return Ok(());
        };
        // It waits for that commit, if it is still under way.
        let lock = "SELECT FROM async_calls WHERE id = ANY($1) FOR UPDATE";
        db.execute(lock, &[&ids]).await?;
        let held = format!(
            "SELECT {COLUMNS} FROM async_calls WHERE id = ANY($1) AND state = 1 AND run = $2"
        );
        let mut calls = db.all(&held, &[&ids, &self.run], row::call).await?;
        for call in &mut calls {
            call.put_back("the database was away as it was about to begin".into());
        }
        row::update(db, self.run, &Vec::from_iter(&calls)).await
    }

    /// Interrupts the calls of every run that has ended.
    pub(super) async fn take_over(&self, first_delay: Duration) -> Result<Vec<AsyncCall>> {
        let orphans =
            "async_calls WHERE state = 1 AND NOT EXISTS (SELECT FROM runs WHERE id = run)";
        let any = format!("SELECT EXISTS (SELECT FROM {orphans})");
        if !self.pool.get().await?.one(&any, &[], first::<bool>).await? {
            return Ok(Vec::new());
        }
        let mut db = self.pool.begin().await?;
        let lock = format!("SELECT {COLUMNS} FROM {orphans} LIMIT 1000 FOR UPDATE SKIP LOCKED");
        let mut calls = db.all(&lock, &[], row::call).await?;
        // One whose row cannot be read is dead already.
        for call in calls
            .iter_mut()
            .filter(|it| it.state == AsyncState::Running)
        {
            call.interrupt(first_delay, Time::now());
        }
        row::update(&mut db, self.run, &Vec::from_iter(&calls)).await?;
        let lost = calls
            .iter()
            .map(|it| Record::without_log(it.record(CallStatus::Lost)));
        journal::put(&mut db, self.node(), &Vec::from_iter(lost)).await?;
        db.commit().await?;
        Ok(calls)
    }
}
