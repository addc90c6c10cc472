//! The guard needs Linux. Elsewhere no mount is an area, so none of this is reached.

use std::{process::Command, sync::Arc};

use agentfs_core::{Backend, CallContext, Error, Mount, Result};

use super::{MountTable, Setup, errors::invalid};

#[derive(Debug, Clone)]
pub(crate) enum Area {}

impl Area {
    pub(crate) async fn of(_: &Arc<dyn Backend>, _: &Mount) -> Option<Self> {
        None
    }
}

#[derive(Debug, Clone)]
pub(crate) enum Guarding {}

impl Guarding {
    pub(crate) async fn new(
        _: Arc<dyn Backend>,
        _: Vec<Area>,
        _: &Arc<Setup>,
        _: &mut MountTable,
    ) -> Result<Self> {
        Err(invalid("the guard needs Linux"))
    }

    pub(super) fn filter_keeping_mounts() -> Option<Vec<u8>> {
        None
    }

    pub(super) fn serve(&self, _: &mut Command) -> Result<&'static str> {
        match *self {}
    }

    pub(crate) async fn refresh(&self, _: &CallContext) -> Result<()> {
        match *self {}
    }

    pub(crate) async fn wait_for_call(&self) {}

    pub(crate) async fn settle(&self) -> Result<Vec<Error>> {
        match *self {}
    }
}
